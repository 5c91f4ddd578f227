"""Compares a scheduler that has run 1,000,000 jobs on stand-in nodes, and kept them all, with a new one."""

import argparse
import statistics
import sys
import time

from figures import Figure, conclude
from load import StandIns, is_idle, restart_scheduler, scheduler_pid, submit_many
from rivals import time_ms
from testbed import find_muster, local_cluster, memory_mib, wait_until

NODES, ARRAY, WAITING = 16, 10_000, 1000
TRIVIAL = {"roles": [{"command": ["true"]}]}


def measure(finished: int) -> list[float]:
    with local_cluster(config="keep_jobs: 2000000\n", cancels=False):
        with StandIns(NODES):
            start = time.perf_counter()
            for _ in range(finished // ARRAY):
                submit_many(1, TRIVIAL | {"array": f"1-{ARRAY}"})
                wait_until(is_idle, pause=0.05)
            if finished:
                print(f"{finished:,} jobs ran at {finished / (time.perf_counter() - start):.0f} a second")
            submit_many(WAITING, TRIVIAL | {"hold": True})
            queue = statistics.median(time_ms([find_muster(), "queue"]) for _ in range(21))
            memory = memory_mib(scheduler_pid())
        starts = [1000 * restart_scheduler() for _ in range(7)]
        return [memory, memory_mib(scheduler_pid()), starts[0], statistics.median(starts[1:]), queue]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    names = [
        "MiB of memory, at once",
        "MiB of memory, after a restart",
        "ms from restart to serving, after a crash",
        "ms from restart to serving, the next times",
        f"ms to list {WAITING:,} waiting jobs",
    ]
    rows = zip(names, measure(parser.parse_args().jobs), measure(0), strict=True)
    return conclude("history", [Figure(name, old, "no history", new, at_most=2) for name, old, new in rows])


if __name__ == "__main__":
    sys.exit(main())
