"""Measures time and memory at a tenth of each stated limit and at the limit, each on a new cluster.

Memory is what the peaks of the scheduler and the agents have grown by, plus the peak of the largest command.
"""

import argparse
import contextlib
import multiprocessing
import resource
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

from figures import Figure, conclude
from growth_limits import LIMITS, Limit, Work
from load import StandIns
from testbed import local_cluster, processes_of

# Ten times the work, and a half more for sorting and noise.
MOST_GROWTH = 15
# Less than this is noise.
LEAST_SECONDS = 0.02


def daemons_peak_mib(cluster: Path) -> float:
    kib = 0
    for pid, args in processes_of(cluster).items():
        if args.split(b"\0")[0].endswith((b"muster-scheduler", b"muster-agent")):
            with contextlib.suppress(OSError):
                kib += int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return kib / 1024


def report_cost(work: Work, parent: Connection) -> None:
    start = time.perf_counter()
    work()
    parent.send((time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024))


def cost_of(limit: Limit, size: int) -> tuple[float, float]:
    """Seconds and MiB."""
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(local_cluster(*limit.options, cancels=not limit.stand_ins))
        if limit.stand_ins:
            stack.enter_context(StandIns(limit.stand_ins))
        (scratch / "project").mkdir()
        stack.enter_context(contextlib.chdir(scratch / "project"))
        work = limit.prepare(size)
        before = daemons_peak_mib(scratch / "cluster")
        reading, writing = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=report_cost, args=(work, writing))
        worker.start()
        worker.join()
        if worker.exitcode != 0:
            sys.exit(f"the work for {size} {limit.name} failed")
        seconds, commands_mib = reading.recv()
        return max(seconds, LEAST_SECONDS), max(
            1, daemons_peak_mib(scratch / "cluster") - before + commands_mib
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the limits of these names")
    names = parser.parse_args().names
    figures = []
    for limit in LIMITS:
        if names and limit.name not in names:
            continue
        tenth, whole = cost_of(limit, limit.most // 10), cost_of(limit, limit.most)
        for unit, ours, theirs in zip(["s", "MiB"], whole, tenth, strict=True):
            figures.append(
                Figure(f"{unit}, {limit.most:,} {limit.name}", ours, "a tenth", theirs, at_most=MOST_GROWTH)
            )
            print(figures[-1], file=sys.stderr)
    return conclude("growth", figures)


if __name__ == "__main__":
    sys.exit(main())
