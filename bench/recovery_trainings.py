"""Real 4-node trainings under faults, on network namespaces without a shared path. For recovery.py."""

import dataclasses
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from figures import Figure
from testbed import HostsWithoutSharedPath, Testbed, find_muster, scratch_dir, wait_until

NODES = 4
STEP_SECONDS = 0.2
FAULT_EVERY = 60
# A host that has failed is back after this many seconds.
REBOOT_SECONDS = 20
PROGRAMS = Path(__file__).parents[1] / "tests/support/programs"
TRAININGS = {
    "a plain loop": [sys.executable, "steady_loop.py"],
    "torchrun": [str(Path(sys.executable).with_name("torchrun")), "steady_loop.py"],
    "Trainer": [sys.executable, "steady_transformers.py"],
}
# The same hosts fail again and again here, which would drain them.
CONFIG = "drain_after_faults: 0\n"


@dataclasses.dataclass(frozen=True)
class Step:
    rank: int
    pid: int
    number: int
    time: float


def steps_in(log: str) -> list[Step]:
    found = re.findall(r"rank (\d+) with pid (\d+) ends step (\d+) at ([\d.]+)", log)
    return [Step(int(rank), int(pid), int(number), float(when)) for rank, pid, number, when in found]


def weights_in(log: str) -> set[str]:
    return set(re.findall(r"the weights are (\w+)", log))


def duration_of(log: str) -> float:
    """From the end of the first step to that of the last."""
    times = [step.time for step in steps_in(log)]
    return max(times) - min(times)


def copy_programs(directory: Path) -> Path:
    directory.mkdir()
    for program in PROGRAMS.glob("steady*.py"):
        shutil.copy(program, directory)
    return directory


class Training:
    def __init__(self, bed: Testbed, name: str, steps: int, *options: object) -> None:
        self._bed = bed
        project = bed.dir / "project"
        if not project.exists():
            copy_programs(project)
        submit = ["submit", "-N", NODES, "--max-restarts", 1000, "-e", "HF_HUB_OFFLINE=1", *options, "--"]
        command = [bed.programs / "muster", *submit, *TRAININGS[name], "--steps", steps]
        self.job = subprocess.check_output(
            list(map(str, command)), env=bed.env, cwd=project, text=True
        ).strip()

    def log(self, *options: object) -> str:
        return self._bed.muster("logs", self.job, *options).stdout

    def whole_log(self) -> str:
        attempts = self._bed.json("show", self.job)["attempt"] + 1
        return "".join(self.log("--attempt", number) for number in range(attempts))

    def has_ended(self) -> bool:
        return bool(self._bed.json("show", self.job)["ended_at"])

    def first_step_after(self, moment: float, old: set[int]) -> float:
        """Waits for a step of processes other than `old`. Looking for it must not slow them down."""
        while not (
            steps := [step for step in steps_in(self.log()) if step.pid not in old and step.time > moment]
        ):
            if self.has_ended():
                sys.exit(f"the training has ended:\n{self.log('--tail', 30)}")
            time.sleep(1)
        return min(step.time for step in steps)

    def time_cold_start(self) -> float:
        first = self.first_step_after(0, set())
        return first - datetime.fromisoformat(self._bed.json("show", self.job)["started_at"]).timestamp()

    def kill_rank(self, rank: int) -> float:
        """Returns the seconds until the next step."""
        pids = {step.rank: step.pid for step in steps_in(self.log("--tail", 5))}
        start = time.time()
        os.kill(pids[rank], signal.SIGKILL)
        return self.first_step_after(start, set(pids.values())) - start

    def lose_host(self, rank: int) -> float:
        """Returns the seconds until the next step, once the host is back."""
        pids = {step.pid for step in steps_in(self.log("--tail", 5))}
        host = self._bed.json("show", self.job)["replicas"][rank]["node"]
        self._bed.cut(host)
        start = time.time()
        self._bed.power_off(host)
        seconds = self.first_step_after(start, pids) - start
        time.sleep(max(0, start + REBOOT_SECONDS - time.time()))
        self._bed.mend(host)
        self._bed.start(host)
        return seconds

    def remove(self) -> None:
        self._bed.muster("rm", self.job)


def await_rest() -> None:
    """Until the waiting interpreters have done their imports, which shows as idle cores."""
    calm = 0
    for _ in range(120):
        before = idle_seconds()
        time.sleep(1)
        calm = calm + 1 if idle_seconds() - before > len(os.sched_getaffinity(0)) - 0.7 else 0
        if calm == 6:
            return


def idle_seconds() -> float:
    return float(Path("/proc/uptime").read_text().split()[1])


def measure_first_steps(name: str, rounds: int) -> list[Figure]:
    forever = 10**6
    with (
        scratch_dir() as directory,
        HostsWithoutSharedPath(directory, find_muster().parent, NODES + 1, CONFIG) as bed,
    ):
        cold = []
        # The first fills the page cache.
        for _ in range(4):
            training = Training(bed, name, forever)
            cold.append(training.time_cold_start())
            training.remove()
        training = Training(bed, name, forever, "--warm", "--spares", 1)
        training.time_cold_start()
        kills, silences = [], []
        for number in range(rounds):
            await_rest()
            kills.append(training.kill_rank(number % NODES))
            wait_until(
                lambda: any(spare["prepared"] for spare in bed.json("show", training.job)["spares"]), 1
            )
            await_rest()
            silences.append(training.lose_host(number % NODES))
        print(f"{name}: cold {cold}, kills {kills}, silences {silences}", file=sys.stderr)
        cold_starts = training.whole_log().count("cold start")
    start, kill, silence = map(statistics.median, (cold[1:], kills, silences))
    return [
        Figure(f"{name}: s from a KILL to the next step, warm", kill, "cold start", start, at_most=0.25),
        Figure(f"{name}: s more from a host's silence, with a spare", silence - kill, at_most=3),
        Figure(f"{name}: processes that fell back on a cold start", cold_starts),
    ]


def inject_faults(
    has_ended: Callable[[], bool],
    kill_rank: Callable[[int], object],
    lose_host: Callable[[int], object],
    minutes: int,
) -> int:
    """One fault in each minute, ranks and hosts by turns. Returns how many there were."""
    start = time.monotonic()
    for number in range(minutes):
        due = start + (number + 0.5) * FAULT_EVERY + random.uniform(-5, 5)
        time.sleep(max(0, due - time.monotonic()))
        if has_ended():
            return number
        (lose_host if number % 2 else kill_rank)(random.randrange(NODES))
    return minutes


def steps_for(minutes: int) -> int:
    """So many that a training which loses a tenth of its time lasts that long."""
    return round(0.9 * 60 * minutes / STEP_SECONDS)


def measure_goodput(name: str, minutes: int) -> list[Figure]:
    """The undisturbed training runs at the same time, on four further hosts."""
    hosts = 2 * NODES + 1
    with (
        scratch_dir() as directory,
        HostsWithoutSharedPath(directory, find_muster().parent, hosts, CONFIG) as bed,
    ):
        calm = Training(bed, name, steps_for(minutes), "--nodelist", ",".join(bed.hosts[:NODES]))
        others = ["--exclude", ",".join(bed.hosts[:NODES])]
        harmed = Training(bed, name, steps_for(minutes), "--warm", "--spares", 1, *others)
        harmed.time_cold_start()
        faults = inject_faults(harmed.has_ended, harmed.kill_rank, harmed.lose_host, minutes)
        bed.muster("wait", calm.job, harmed.job)
        return compare(name, calm.whole_log(), harmed.whole_log(), faults, at_least=0.85)


def compare(name: str, calm: str, harmed: str, faults: int, at_least: float | None = None) -> list[Figure]:
    is_same = len(weights_in(calm)) == 1 and weights_in(harmed) == weights_in(calm)
    return [
        Figure(f"{name}: faults", faults),
        Figure(
            f"{name}: share of the undisturbed steps",
            duration_of(calm) / duration_of(harmed),
            at_least=at_least,
        ),
        Figure(f"{name}: ends with the same weights", is_same, at_least=1 if at_least else None),
    ]
