"""Kills the leader's whole host again and again, and compares three schedulers' speed with one's.

It needs root. With --chaos, it runs tests/support/standby_chaos.py at full size instead.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import standby_chaos
from figures import Figure, conclude
from load import StandIns, call, submit_many
from standby_hosts import StandbyHosts
from testbed import find_muster, local_cluster, scratch_dir, wait_until

NODES, JOBS = 500, 10_000
ROUNDS, SUBMISSIONS, LAUNCHES = 3, 20_000, 60


def count_jobs() -> tuple[int, int]:
    overview = call("GetOverview")
    return int(overview["running_jobs"]), int(overview["waiting_jobs"])


def time_takeover(bed: StandbyHosts) -> tuple[float, float]:
    """Seconds from the power cut until a new submission is acknowledged, and until all nodes are back."""
    leader = bed.leader()
    time.sleep(random.uniform(3, 4))
    start = time.perf_counter()
    bed.pull_plug(leader)
    bed.muster("submit", "--hold", "--", "true")
    acknowledged = time.perf_counter() - start
    wait_until(lambda: bed.json("top")["ready_nodes"] == NODES, pause=0.05)
    reconnected = time.perf_counter() - start
    bed.plug_in(leader)
    bed.await_sync()
    return acknowledged, reconnected


def measure_takeovers(kills: int) -> list[Figure]:
    with (
        scratch_dir() as directory,
        StandbyHosts(directory, find_muster().parent, 0, "max_jobs_per_user: 20000") as bed,
    ):
        os.environ["MUSTER_DIR"] = str(directory)
        (directory / "scheduler.sock").symlink_to("s0.sock")
        with bed.thread_on_switch(), StandIns(NODES, bed.address("s0")):
            submit_many(JOBS, {"roles": [{"command": ["sleep"], "gpus": 1}], "time_limit_s": 86400})
            wait_until(lambda: count_jobs() == (8 * NODES, JOBS - 8 * NODES), pause=0.5)
            term = call("GetCluster")["term"]
            acknowledged, reconnected = zip(*(time_takeover(bed) for _ in range(kills)), strict=True)
            # Longer than a node may be silent.
            time.sleep(30)
            jobs = bed.json("queue", "--all")
            needless = call("GetCluster")["term"] - term - kills
    restarted = (
        sum(job["attempt"] > 0 for job in jobs) + 8 * NODES - sum(job["state"] == "RUNNING" for job in jobs)
    )
    return [
        Figure(
            f"s from the kill to an acknowledged submission, median of {kills}",
            statistics.median(acknowledged),
            at_most=2,
        ),
        Figure("s from the kill to an acknowledged submission, worst", max(acknowledged), at_most=4),
        Figure(f"s from the kill to all {NODES} nodes connected, median", statistics.median(reconnected)),
        Figure("takeovers that no kill called for", needless),
        Figure("jobs restarted", restarted, at_most=0),
        Figure("jobs lost or doubled", abs(len(jobs) - JOBS - kills), at_most=0),
    ]


def time_launch(mark: Path) -> float:
    """Milliseconds from starting the command until the job's process runs."""
    time.sleep(0.05)
    start = time.time_ns()
    subprocess.run(
        ["muster", "run", "--", "sh", "-c", f"date +%s%N > {mark}"], check=True, capture_output=True, cwd="/"
    )
    return (int(mark.read_text()) - start) / 1e6


def measure_cluster(schedulers: int) -> tuple[float, float]:
    options = ["--schedulers", str(schedulers)]
    with local_cluster(*options, config="max_jobs_per_user: 100000", cancels=False) as scratch:
        launch = statistics.median(time_launch(scratch / "mark") for _ in range(LAUNCHES))
        return submit_many(SUBMISSIONS, {"roles": [{"command": ["true"]}], "hold": True}).rate, launch


def measure_speed() -> list[Figure]:
    rounds = [(*measure_cluster(1), *measure_cluster(3)) for _ in range(ROUNDS)]
    rate_of_one, launch_of_one, rate, launch = map(statistics.median, zip(*rounds, strict=True))
    return [
        Figure("submissions a second with three schedulers", rate, "one", rate_of_one, at_least=0.5),
        Figure("ms for a launch with three schedulers", launch, "one", launch_of_one),
        Figure("ms that this is more", launch - launch_of_one, at_most=10),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="0 only compares the speeds")
    parser.add_argument("--chaos", type=int, nargs="?", const=1000, metavar="FAULTS")
    parser.add_argument("--witness", action="store_true", help="with --chaos: two schedulers and a witness")
    parser.add_argument("--seed", type=int, default=random.randrange(1, 10**6), help="of the faults")
    args = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    if args.chaos:
        print(f"seed {args.seed}")
        with scratch_dir() as directory:
            return (
                0
                if standby_chaos.run_in(directory, find_muster().parent, args.chaos, args.seed, args.witness)
                else 1
            )
    return conclude("failover", (measure_takeovers(args.kills) if args.kills else []) + measure_speed())


if __name__ == "__main__":
    sys.exit(main())
