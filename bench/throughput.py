"""Counts trivial jobs a second, to the last exit, beside Slurm and fork and exec. It needs root."""

import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise

from figures import Figure, conclude
from load import is_idle
from rivals import Command, Rivals, rivals, run_all
from testbed import find_muster, wait_until

NODES, SUBMITTERS, ROUNDS = 16, 4, 3
JOBS, ELEMENTS = 500, 5000


def run_jobs(both: Rivals, commands: list[Command], jobs: int, is_done: Callable[[], bool]) -> list[float]:
    """Gives the rates of all to the last exit, and then of the starts in each fifth."""
    time.sleep(1)
    start = both.payload.reset()
    run_all(commands, SUBMITTERS)
    times = both.payload.await_runs(jobs)
    wait_until(is_done)
    rate, fifth = 1e9 * jobs / (time.time_ns() - start), jobs // 5
    marks = [start, *times[fifth - 1 :: fifth]]
    return [rate, *(1e9 * fifth / (later - earlier) for earlier, later in pairwise(marks))]


def main() -> int:
    with rivals(NODES) as both:
        script = both.payload.script
        submit, sbatch = [find_muster(), "submit"], ["/usr/bin/sbatch", "-o/dev/null"]
        array = f"--array=1-{ELEMENTS}"
        ways: list[tuple[list[Command], int, Callable[[], bool]]] = [
            ([[*submit, script]] * JOBS, JOBS, is_idle),
            ([[*sbatch, script]] * JOBS, JOBS, both.slurm.is_idle),
            ([[*submit, array, script]], ELEMENTS, is_idle),
            ([[script]] * ELEMENTS, ELEMENTS, lambda: True),
        ]
        rounds = [[run_jobs(both, *way) for way in ways] for _ in range(ROUNDS)]
        slurm_array = run_jobs(both, [[*sbatch, f"--array=1-{JOBS}", script]], JOBS, both.slurm.is_idle)
    ours, slurm, ours_array, floor = (
        list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    )
    name = f"jobs a second, in an array of {ELEMENTS:,}"
    return conclude(
        "throughput",
        [
            Figure(f"jobs a second, of {JOBS} with a command each", ours[0], "sbatch", slurm[0], at_least=5),
            Figure(name, ours_array[0], "floor", floor[0], at_least=0.5),
            Figure(name, ours_array[0], f"Slurm's of {JOBS}", slurm_array[0]),
            Figure("the same in its last thousand", ours_array[5], "first", ours_array[1], at_least=1),
            Figure("the same in its last thousand", ours_array[5], "second", ours_array[2]),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
