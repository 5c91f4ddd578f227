"""The plain loop of recovery_trainings.py under Slurm's requeue and under torchrun's own elastic restart.

Both have a shared directory, and a network namespace to themselves. Slurm has a fifth node. torchrun has no
fifth agent, with which it restarts its workers without end after a lost host. A host's silence is a STOP to
all of its processes, which are killed when it comes back.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from figures import Figure
from real_slurm import RealSlurm
from recovery_trainings import (
    NODES,
    REBOOT_SECONDS,
    compare,
    copy_programs,
    inject_faults,
    steps_for,
    steps_in,
    weights_in,
)
from testbed import scratch_dir

ENV = {"PATH": "/usr/sbin:/usr/bin:/bin", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
# Slurm does not notice a stopped slurmd, whose kernel still accepts connections. So it is told after this
# many seconds, where its own default for a silent node is 300.
SLURM_NOTICES = 10
SLURM_CONFIG = """
ReturnToService=2
KillWait=2
JobRequeue=1
JobFileAppend=1
NodeName=n[0-4] NodeHostname=controller NodeAddr=127.0.0.2 Port=[17000-17004] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""
SCRIPT = """#!/bin/bash
export MASTER_ADDR=127.0.0.1 MASTER_PORT=$((20000 + 100 * SLURM_JOB_ID + SLURM_RESTART_COUNT))
export WORLD_SIZE=$SLURM_JOB_NUM_NODES
srun --kill-on-bad-exit bash -c 'RANK=$SLURM_PROCID exec {python} steady_loop.py --steps {steps}' ||
    scontrol requeue $SLURM_JOB_ID
"""


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Run:
    """A training whose processes all append to one log."""

    def __init__(self, directory: Path) -> None:
        self.dir = copy_programs(directory)
        self.log = self.dir / "log"
        self.log.touch()

    def has_ended(self) -> bool:
        return bool(weights_in(self.log.read_text()))

    def await_end(self) -> str:
        for _ in range(1800):
            if self.has_ended():
                return self.log.read_text()
            time.sleep(1)
        sys.exit(f"a peer's training does not end:\n{self.log.read_text()[-3000:]}")

    def pid_of(self, rank: int) -> int:
        """Waits until the training runs."""

        def recent() -> list[int]:
            steps = steps_in(self.log.read_text()[-2000:])
            return [step.pid for step in steps if step.rank == rank and step.time > time.time() - 0.5]

        for _ in range(3000):
            if pids := recent():
                return pids[-1]
            time.sleep(0.2)
        sys.exit(f"a peer's training does not go on:\n{self.log.read_text()[-3000:]}")

    def kill_rank(self, rank: int) -> None:
        send([self.pid_of(rank)], signal.SIGKILL)

    @staticmethod
    def silence(pids: list[int]) -> None:
        send(pids, signal.SIGSTOP)
        time.sleep(REBOOT_SECONDS)
        send(pids, signal.SIGKILL)


def measure_slurm(minutes: int) -> list[Figure]:
    nodes = [f"n{number}" for number in range(NODES + 1)]
    with scratch_dir() as scratch, RealSlurm(SLURM_CONFIG, running=nodes) as slurm:
        harmed = Run(scratch / "harmed")
        (harmed.dir / "job.sh").write_text(SCRIPT.format(python=sys.executable, steps=steps_for(minutes)))
        slurm.run(
            "sbatch", "-N", str(NODES), "-o", "log", "job.sh", cwd=harmed.dir, env=slurm.env | ENV, check=True
        )

        def lose_host(rank: int) -> None:
            # The first node has the script too, so it is spared.
            pid = harmed.pid_of(max(rank, 1))
            node = Path(f"/proc/{pid}/environ").read_text().split("SLURMD_NODENAME=")[1].partition("\0")[0]
            update = ["scontrol", "update", f"nodename={node}"]
            verdict = threading.Timer(SLURM_NOTICES, slurm.run, [*update, "state=down", "reason=silent"])
            verdict.start()
            harmed.silence([slurm.daemons[node].pid, parent_of(pid), pid])
            slurm.restart(node)
            slurm.run(*update, "state=resume")

        with ElasticRun(scratch / "calm", minutes) as calm:
            harmed.pid_of(0)
            faults = inject_faults(harmed.has_ended, harmed.kill_rank, lose_host, minutes)
            return compare("Slurm's requeue", calm.await_end(), harmed.await_end(), faults)


class ElasticRun(Run):
    """The first agent holds the rendezvous, and so its host never fails."""

    def __init__(self, directory: Path, minutes: int) -> None:
        super().__init__(directory)
        self._steps = steps_for(minutes)
        self._agents: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> "ElasticRun":
        boot = "hostname localhost; ip link set lo up; echo; exec sleep 86400"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-ec", boot], stdout=subprocess.PIPE
        )
        if self._holder.stdout:
            self._holder.stdout.readline()
        for number in range(NODES):
            self._start_agent(is_host=number == 0)
        self.pid_of(0)
        return self

    def __exit__(self, *_: object) -> None:
        for process in [*self._agents, self._holder]:
            process.terminate()
        for process in [*self._agents, self._holder]:
            process.wait()

    def lose_host(self, rank: int) -> None:
        pids = [self.pid_of(each % NODES) for each in (rank, rank + 1)]
        pid = next(each for each in pids if parent_of(each) != self._agents[0].pid)
        self.silence([parent_of(pid), pid])
        self._start_agent()

    def _start_agent(self, is_host: bool = False) -> None:
        command = ["nsenter", f"--target={self._holder.pid}", "--net", "--uts", sys.executable]
        command += [
            "-m",
            "torch.distributed.run",
            f"--nnodes={NODES}",
            "--max-restarts=1000",
            "--rdzv-backend=c10d",
        ]
        command += [
            "--rdzv-endpoint=127.0.0.1:29400",
            f"--rdzv-conf=is_host={int(is_host)}",
            "--local-addr=127.0.0.1",
        ]
        with self.log.open("a") as log:
            self._agents.append(
                subprocess.Popen(
                    [*command, "steady_loop.py", f"--steps={self._steps}"],
                    cwd=self.dir,
                    # With the agents' own store, restarted workers find the last ones' addresses in it.
                    env=ENV | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
                    stdout=log,
                    stderr=log,
                )
            )


def measure_torchrun(minutes: int) -> list[Figure]:
    with (
        scratch_dir() as scratch,
        ElasticRun(scratch / "calm", minutes) as calm,
        ElasticRun(scratch / "harmed", minutes) as harmed,
    ):
        faults = inject_faults(harmed.has_ended, harmed.kill_rank, harmed.lose_host, minutes)
        return compare("torchrun's elastic restart", calm.await_end(), harmed.await_end(), faults)
