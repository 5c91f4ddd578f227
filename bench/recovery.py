"""Times the recovery of real 4-node trainings from a killed rank and from a silent host. It needs root.

With --goodput, they meet a fault each minute, beside Slurm and torchrun. With --fence, nodes are cut off from
all but a shared disk. With --calm, it looks for false alarms under load.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import time

import fence_run
from figures import Figure, conclude
from recovery_peers import measure_slurm, measure_torchrun
from recovery_trainings import NODES, TRAININGS, idle_seconds, measure_first_steps, measure_goodput
from testbed import Testbed, find_muster, scratch_dir

PEERS = {"Slurm": measure_slurm, "elastic": measure_torchrun}


def measure_fence(cuts: int) -> list[Figure]:
    with scratch_dir() as directory:
        tally = fence_run.run_in(directory, find_muster().parent, 4, cuts, random.randrange(10**6))
    late = tally.pop("late writes", 0)
    return [
        *(Figure(name, count) for name, count in tally.items()),
        Figure("writes of an attempt after its successor's first", late, at_most=0),
    ]


def disturb_scheduler(bed: Testbed) -> None:
    outage = random.uniform(0, 30)
    if random.random() < 0.5:
        bed.daemons["scheduler"].send_signal(signal.SIGSTOP)
        time.sleep(outage)
        bed.daemons["scheduler"].send_signal(signal.SIGCONT)
    else:
        bed.kill("scheduler")
        time.sleep(outage)
        bed.start("scheduler")


def measure_calm(minutes: float, burners: int) -> list[Figure]:
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(scratch_dir())
        bed = stack.enter_context(Testbed(directory, find_muster().parent, NODES))
        witness = "trap 'echo continued' CONT; while :; do sleep 1; done"
        job = bed.muster("submit", "-N", NODES, "--", "sh", "-c", witness).stdout.strip()
        for _ in range(burners):
            burner = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(burner.kill)
        outages, end, before = 0, time.monotonic() + 60 * minutes, idle_seconds()
        while time.monotonic() < end:
            time.sleep(random.uniform(5, 20))
            disturb_scheduler(bed)
            outages += 1
        idle = (idle_seconds() - before) / (60 * minutes * len(os.sched_getaffinity(0)))
        time.sleep(20)
        shown = bed.json("show", job)
        return [
            Figure("pauses and restarts of the scheduler", outages),
            Figure("percent of the time that the cores were idle", 100 * idle),
            Figure("false deaths", shown["attempt"] + (shown["state"] != "RUNNING"), at_most=0),
            Figure(
                "times that a process was frozen",
                bed.muster("logs", job).stdout.count("continued"),
                at_most=0,
            ),
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="faults of each kind")
    parser.add_argument(
        "--goodput", type=int, nargs="?", const=30, metavar="MINUTES", help="for the plain loop"
    )
    parser.add_argument("--only", action="append", choices=[*TRAININGS, *PEERS], help="may be repeated")
    parser.add_argument("--fence", type=int, nargs="?", const=100, metavar="CUTS")
    parser.add_argument("--calm", type=float, nargs="?", const=30, metavar="MINUTES")
    parser.add_argument(
        "--burners", type=int, default=len(os.sched_getaffinity(0)), help="busy loops for --calm"
    )
    args = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    if args.fence:
        return conclude("fence", measure_fence(args.fence))
    if args.calm:
        return conclude("calm", measure_calm(args.calm, args.burners))
    figures = []
    for name in args.only or [*TRAININGS, *PEERS]:
        minutes = args.goodput if name == "a plain loop" else min(args.goodput or 0, 5)
        if name in TRAININGS:
            figures += measure_goodput(name, minutes) if minutes else measure_first_steps(name, args.rounds)
        elif minutes:
            figures += PEERS[name](minutes)
    return conclude("goodput" if args.goodput else "recovery", figures)


if __name__ == "__main__":
    sys.exit(main())
