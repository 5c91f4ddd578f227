"""Debian's Slurm, in a network namespace of its own, for tests and benchmarks. It needs root."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from testbed import PATIENCE, wait_until

COMMON = """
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
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=bf_interval=1,batch_sched_delay=0,sched_min_interval=0,sched_interval=1,default_queue_depth=1000
"""
# For comparing behaviour.
THOROUGH = """
ProctrackType=proctrack/linuxproc
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1
"""
# For comparing speed: no cgroups, accounting, backfill or logging.
TUNED = """
SlurmctldPort=6810-6813
ProctrackType=proctrack/pgid
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
PriorityType=priority/basic
JobAcctGatherType=jobacct_gather/none
MaxJobCount=100000
MaxArraySize=10001
MinJobAge=2
MessageTimeout=30
SlurmctldDebug=error
SlurmdDebug=error
"""


class RealSlurm:
    """`running` names the nodes that get a slurmd."""

    def __init__(
        self, config: str, gres: str = "", running: Sequence[str] = (), profile: str = THOROUGH
    ) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="slurm-")
        self.dir = Path(self.scratch.name)
        self.env = {
            "PATH": "/usr/sbin:/usr/bin:/bin",
            "SLURM_CONF": f"{self.dir}/slurm.conf",
            "HOME": str(self.dir),
        }
        self.running = running
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}
        self.prefix: list[str] = []
        for gpu in range(2):
            (self.dir / f"gpu{gpu}").touch()
        (self.dir / "slurm.conf").write_text(COMMON.format(dir=self.dir) + profile + config)
        (self.dir / "gres.conf").write_text(gres.format(dir=self.dir))
        # Version 2 would need systemd. Neither is used.
        (self.dir / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self.dir / "munge.key").write_bytes(os.urandom(128))
        (self.dir / "munge.key").chmod(0o600)
        self.dir.chmod(0o755)

    def __enter__(self) -> "RealSlurm":
        # Slurm resolves no address while 127.0.0.1 is the only one.
        boot = 'hostname controller; ip link set lo up; ip address add 127.0.0.2/8 dev lo; exec "$@"'
        files = [f"--{name}-file={self.dir}/munge.{name}" for name in ["key", "pid", "seed"]]
        munged = ["munged", "-F", "--num-threads=10", f"--socket={self.dir}/munge.sock", *files]
        try:
            self._start("munged", "unshare", "--net", "--uts", "sh", "-ec", boot, "-", *munged)
            wait_until((self.dir / "munge.sock").exists)
            self.prefix = ["nsenter", f"--target={self.daemons['munged'].pid}", "--net", "--uts"]
            self._start("slurmctld", "slurmctld", "-D")
            for node in self.running:
                (self.dir / node).mkdir()
                self._start(node, "slurmd", "-D", "-N", node)
            wait_until(self._is_up)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.running and len(self.daemons) > 2:
            # Their processes would outlive slurmd.
            self.run("scancel", "--user=root")
            wait_until(self.is_idle)
        for daemon in reversed(self.daemons.values()):
            daemon.terminate()
            daemon.wait(PATIENCE)
        self.scratch.cleanup()

    def move_in(self) -> None:
        """This process and its children can then call Slurm's commands directly, for good."""
        libc = ctypes.CDLL(None, use_errno=True)
        for kind in ["net", "uts"]:
            with Path(f"/proc/{self.daemons['munged'].pid}/ns/{kind}").open() as namespace:
                if libc.setns(namespace.fileno(), 0) != 0:
                    raise OSError(ctypes.get_errno(), "cannot enter Slurm's namespace")
        os.environ["SLURM_CONF"] = self.env["SLURM_CONF"]
        self.prefix = []

    def run(self, *command: Any, **options: Any) -> "subprocess.CompletedProcess[str]":
        usual = {"env": self.env, "cwd": self.dir, "capture_output": True, "text": True, "timeout": PATIENCE}
        settings: dict[str, Any] = usual | options
        return subprocess.run([*self.prefix, *command], **settings)

    def restart(self, node: str) -> None:
        """Starts the slurmd of a node whose processes have been killed, as after a reboot."""
        self.daemons[node].wait()
        self._start(node, "slurmd", "-D", "-b", "-N", node)

    def is_idle(self) -> bool:
        return not self.run("squeue", "-h").stdout

    def _is_up(self) -> bool:
        if any(daemon.poll() is not None for daemon in self.daemons.values()):
            raise RuntimeError((self.dir / "log").read_text())
        states = self.run("sinfo", "-hN", "-o", "%t")
        return states.returncode == 0 and states.stdout.split().count("idle") >= len(self.running)

    def _start(self, name: str, *command: str) -> None:
        with (self.dir / "log").open("a") as log:
            self.daemons[name] = subprocess.Popen(
                [*self.prefix, *command], env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
