"""Times a 4-node gang's recovery from a killed rank and from a silent host. The latter needs root.

With --fence, it cuts nodes off from all but a shared disk. With --calm, it looks for false alarms under load.
"""

import argparse
import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import fence_run
from figures import Figure, conclude
from testbed import HostsWithoutSharedPath, Testbed, find_muster, local_cluster, scratch_dir, wait_until

NODES = 4
RANK = 'echo $(date +%s%N) $$ >> "$0"; exec sleep 600'


def await_ranks(stamps: Path, count: int) -> tuple[int, int]:
    """The time and pid of the last to start. The ranks take the time, so this wait is no part of it."""
    for _ in range(600):
        time.sleep(0.1)
        if len(lines := stamps.read_text().splitlines()) >= count:
            return max((int(when), int(pid)) for when, pid in map(str.split, lines))
    sys.exit("the gang did not start")


def one_round(stamps: Path) -> tuple[float, float]:
    stamps.write_text("")
    submit = [
        "muster",
        "submit",
        "--nodes",
        str(NODES),
        "--max-restarts",
        "1",
        "--",
        "sh",
        "-c",
        RANK,
        str(stamps),
    ]
    submitted = time.time_ns()
    job = subprocess.run(submit, check=True, capture_output=True, text=True, cwd="/").stdout.strip()
    launched, pid = await_ranks(stamps, NODES)
    killed = time.time_ns()
    os.kill(pid, signal.SIGKILL)
    recovered, _ = await_ranks(stamps, 2 * NODES)
    subprocess.run(["muster", "rm", job], check=True, capture_output=True)
    return (launched - submitted) / 1e6, (recovered - killed) / 1e6


def measure_kills(rounds: int) -> list[Figure]:
    with local_cluster("--nodes", str(NODES)) as scratch:
        times = [one_round(scratch / "stamps") for _ in range(rounds)]
    launch, recovery = map(statistics.median, zip(*times, strict=True))
    return [
        Figure(f"ms for a fresh launch, median of {rounds}", launch),
        Figure("ms from a rank's KILL until all run again", recovery, at_most=2 * launch + 50),
    ]


def time_silence(bed: Testbed) -> float:
    """Seconds from a host's silence until all ranks run again."""
    stamps = bed.dir / "stamps"
    stamps.write_text("")
    job = bed.muster("submit", "--no-sync", "-N", NODES, "--", "sh", "-c", RANK, stamps).stdout.strip()
    await_ranks(stamps, NODES)
    time.sleep(random.uniform(1, 2))
    host = random.choice(bed.json("show", job)["replicas"])["node"]
    bed.cut(host)
    cut = time.time_ns()
    recovered, _ = await_ranks(stamps, 2 * NODES)
    bed.muster("rm", job)
    bed.mend(host)
    wait_until(lambda: all(node["state"] == "READY" for node in bed.json("nodes")), pause=0.2)
    return (recovered - cut) / 1e9


def measure_silences(rounds: int) -> list[Figure]:
    figures = []
    for kind, words in [(HostsWithoutSharedPath, "no shared path"), (Testbed, "a shared path")]:
        with (
            scratch_dir() as directory,
            kind(directory, find_muster().parent, NODES + 1, fence_run.CONFIG) as bed,
        ):
            median = statistics.median(time_silence(bed) for _ in range(rounds))
        figures.append(Figure(f"s from a host's silence until all run again, with {words}", median))
    return figures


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


def idle_seconds() -> float:
    return float(Path("/proc/uptime").read_text().split()[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--fence", type=int, nargs="?", const=100, metavar="CUTS")
    parser.add_argument("--calm", type=float, nargs="?", const=30, metavar="MINUTES")
    parser.add_argument(
        "--burners", type=int, default=len(os.sched_getaffinity(0)), help="busy loops for --calm"
    )
    args = parser.parse_args()
    is_root = os.geteuid() == 0
    if (args.fence or args.calm) and not is_root:
        sys.exit("making network namespaces needs root")
    if args.fence:
        return conclude("fence", measure_fence(args.fence))
    if args.calm:
        return conclude("calm", measure_calm(args.calm, args.burners))
    rounds = max(args.rounds, 1)
    return conclude(
        "recovery", measure_kills(rounds) + (measure_silences(-(-rounds // 3)) if is_root else [])
    )


if __name__ == "__main__":
    sys.exit(main())
