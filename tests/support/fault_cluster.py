"""Injects faults into real 4-rank PyTorch jobs, and judges the verdicts. It needs root."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from harness import PROGRAMS, Gpus, eventually
from testbed import Testbed, ip

# With the class that its verdict must have.
FAULTS = {
    "exception": "CODE",
    "segfault": "CODE",
    "memory limit": "MEMORY",
    "outside SIGKILL": "NODE",
    "sleeping rank": "CODE",
    "stopped rank": "CODE",
    "mismatched collectives": "CODE",
    "cut link": "NETWORK",
    "dead node": "NODE",
    "GPU fault": "GPU",
    "full disk": "STORAGE",
    "missing module": "CODE",
}
CONTROLS = ["slow start", "long checkpoint", "silent but busy"]
RANKS = 4


class FaultCluster(Testbed):
    """Each host has a stand-in GPU. No job is moved and no node drained, so each fault ends its job."""

    def __init__(self, directory: Path, programs: Path) -> None:
        config = "node_timeout: 5s\nlink_timeout: 2s\nstall_after: 2s\n"
        config += "max_relocations: 0\nmax_drained_percent: 0\n"
        super().__init__(directory, programs, RANKS, config)
        self.gpus = {host: Gpus(directory / f"gpus-{host}", 1, busy=0) for host in self.hosts}

    def agent_config(self, host: str) -> str:
        py_spy = Path(sys.executable).with_name("py-spy")
        return f"{super().agent_config(host)}gpu_interval: 500ms\npy_spy: {py_spy}\n"

    def boot_script(self, name: str) -> str:
        variables = self.gpus[name].env if name in self.gpus else {}
        return "; ".join(
            [super().boot_script(name), *(f"export {key}={value}" for key, value in variables.items())]
        )

    def start_training(self, kind: str, rank: int, *options: object) -> str:
        program = PROGRAMS / "faulty_training.py"
        return self.muster(
            "submit", *options, "--grace", 2, "--", sys.executable, program, kind, rank
        ).stdout.strip()

    def try_out(self, kind: str, rank: int) -> str:
        """Returns what was wrong with the outcome, if anything."""
        options = ["--mem", "900M"] if kind == "memory limit" else []
        job = self.start_training(kind, rank, "--nodes", RANKS, "--gpus", 1, "--hang-timeout", 2, *options)
        self.muster("wait", "--until", "running", job, check=False)
        replica = self.json("show", job)["replicas"][rank]
        if kind in ("outside SIGKILL", "stopped rank", "cut link", "dead node", "GPU fault"):
            while "step 5" not in self.muster("logs", job).stdout and not self.json("show", job)["ended_at"]:
                time.sleep(0.2)
            self._inject(kind, job, replica)
        self.muster("wait", "--timeout", "3m", job, check=False)
        shown = self.json("show", job)
        self._repair(kind, replica["node"])
        if kind in CONTROLS:
            alarms = [event["message"] for event in shown["events"] if event["kind"] == "NOTICE"]
            return (
                "" if shown["state"] == "SUCCEEDED" and not alarms else f"{kind}: {shown['message']} {alarms}"
            )
        failure = shown["failure"] or {}
        is_right = (failure.get("rank"), failure.get("node"), failure.get("fault")) == (
            rank,
            replica["node"],
            FAULTS[kind],
        )
        return "" if is_right else f"{kind} at rank {rank}: {failure}"

    def _inject(self, kind: str, job: str, replica: dict[str, Any]) -> None:
        if kind == "cut link":
            # It still reaches the scheduler.
            ip("-n", self.namespace(replica["node"]), "route add blackhole 10.77.0.8/29")
        elif kind == "dead node":
            self.power_off(replica["node"])
        elif kind == "GPU fault":
            self.gpus[replica["node"]].set(0, ecc=job)
        else:
            os.kill(
                replica["processes"][0]["pid"], signal.SIGSTOP if kind == "stopped rank" else signal.SIGKILL
            )

    def _repair(self, kind: str, node: str) -> None:
        if kind == "cut link":
            ip("-n", self.namespace(node), "route delete blackhole 10.77.0.8/29")
        if kind == "dead node":
            self.start(node)
        self.muster("node", "resume", node)
        eventually(
            lambda: all(each["state"] == "READY" and not each["leftovers"] for each in self.json("nodes"))
        )
