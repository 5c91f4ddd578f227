"""Debian's Slurm, in a network namespace of its own. It needs root."""

import os
import subprocess
import tempfile
from pathlib import Path

from harness import PATIENCE, eventually

CONFIG = """
ClusterName=real
SlurmctldHost=controller(127.0.0.2)
SlurmUser=root
AuthInfo=socket={dir}/munge.sock,cred_expire=5
StateSaveLocation={dir}
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdSpoolDir={dir}/%n
SlurmdPidFile={dir}/%n.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
"""


class RealSlurm:
    """`running` names the nodes that get a slurmd."""

    def __init__(self, config, gres="", running=()):
        self.scratch = tempfile.TemporaryDirectory(prefix="slurm-")
        self.dir = Path(self.scratch.name)
        self.env = {
            "PATH": "/usr/sbin:/usr/bin:/bin",
            "SLURM_CONF": f"{self.dir}/slurm.conf",
            "HOME": str(self.dir),
        }
        self.running = running
        self.daemons = []
        self.prefix = []
        for gpu in range(2):
            (self.dir / f"gpu{gpu}").touch()
        (self.dir / "slurm.conf").write_text(CONFIG.format(dir=self.dir) + config)
        (self.dir / "gres.conf").write_text(gres.format(dir=self.dir))
        # Version 2 would need systemd. Neither is used.
        (self.dir / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self.dir / "munge.key").write_bytes(os.urandom(128))
        (self.dir / "munge.key").chmod(0o600)
        self.dir.chmod(0o755)

    def __enter__(self):
        # Slurm resolves no address while 127.0.0.1 is the only one.
        boot = 'hostname controller; ip link set lo up; ip address add 127.0.0.2/8 dev lo; exec "$@"'
        files = [f"--{name}-file={self.dir}/munge.{name}" for name in ["key", "pid", "seed"]]
        try:
            self._start(
                "unshare",
                "--net",
                "--uts",
                "sh",
                "-ec",
                boot,
                "-",
                "munged",
                "-F",
                f"--socket={self.dir}/munge.sock",
                *files,
            )
            eventually((self.dir / "munge.sock").exists)
            self.prefix = ["nsenter", f"--target={self.daemons[0].pid}", "--net", "--uts"]
            self._start("slurmctld", "-D")
            for node in self.running:
                (self.dir / node).mkdir()
                self._start("slurmd", "-D", "-N", node)
            eventually(self._is_up)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.running and len(self.daemons) > 2:
            # Their processes would outlive slurmd.
            self.run("scancel", "--user=root")
            eventually(lambda: not self.run("squeue", "-h").stdout)
        for daemon in reversed(self.daemons):
            daemon.terminate()
            daemon.wait(PATIENCE)
        self.scratch.cleanup()

    def run(self, *command, **options):
        return subprocess.run(
            [*self.prefix, *command],
            **(
                {"env": self.env, "cwd": self.dir, "capture_output": True, "text": True, "timeout": PATIENCE}
                | options
            ),
        )

    def _is_up(self):
        assert all(daemon.poll() is None for daemon in self.daemons), (self.dir / "log").read_text()
        states = self.run("sinfo", "-hN", "-o", "%t")
        return states.returncode == 0 and states.stdout.split().count("idle") >= len(self.running)

    def _start(self, *command):
        with (self.dir / "log").open("a") as log:
            self.daemons.append(
                subprocess.Popen(
                    [*self.prefix, *command], env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
            )
