"""Runs a scheduler with 100,000 waiting jobs and 5,000 stand-in nodes, all but 1,000 of them busy.

Then it does the same with release 0.1.0.
"""

import argparse
import dataclasses
import os
import statistics
import subprocess
import sys
import time
from unittest import mock

from figures import Figure, conclude
from load import StandIns, call, restart_scheduler, scheduler_pid, submit_many
from testbed import find_muster, local_cluster, memory_mib, wait_until

WAITING, SHAPES, GANGS = 100_000, 100, 5
HOUR = 3600


def spec_of(shape: int) -> dict[str, object]:
    """They differ in project, size and time limit."""
    role = {"command": ["sleep"], "gpus": 2 ** (shape % 4), "replicas": 1 + shape % 3, "spread": True}
    return {"roles": [role], "project": f"project{shape % 10}", "time_limit_s": HOUR * (2 + shape)}


def count_jobs() -> tuple[int, int]:
    overview = call("GetOverview")
    return int(overview["running_jobs"]), int(overview["waiting_jobs"])


def start_gang(nodes: int) -> tuple[str, float]:
    start = time.perf_counter()
    submit = ["muster", "submit", "-p", "gangs", "-N", str(nodes), "--gpus", "8", "--", "sleep"]
    job = subprocess.check_output(submit, text=True, stderr=subprocess.DEVNULL).strip()
    subprocess.run(["muster", "wait", "--until", "running", job], check=True, capture_output=True)
    return job, time.perf_counter() - start


def time_gang(nodes: int) -> float:
    job, seconds = start_gang(nodes)
    for command in ["cancel", "wait"]:
        subprocess.run(["muster", command, job], check=False, capture_output=True)
    return seconds


def count_disturbances(after: int) -> int:
    """Jobs that were stopped or restarted, and nodes that were given up."""
    count = 0
    while True:
        news = call("Watch", after=after)
        if news.get("missed"):
            sys.exit("events were missed")
        count += sum(
            event["kind"] in {"STOPPING", "RESTARTING", "ENDED", "NODE_DOWN"} for event in news["events"]
        )
        if not news["events"]:
            return count
        after = int(news["next"])


@dataclasses.dataclass(frozen=True)
class Run:
    starts_a_second: float
    submissions_a_second: float
    submit_seconds: list[float]
    gang_seconds: float
    memory_mib: float
    serving_seconds: float
    return_seconds: float
    disturbances: int


def measure(nodes: int) -> Run:
    gang, busy = nodes // 5, nodes - nodes // 5
    queues = (
        f"{{default: {{nodes: 'gpu[0001-{busy:04}]'}}, gangs: {{nodes: 'gpu[{busy + 1:04}-{nodes:04}]'}}}}"
    )
    config = f"max_jobs_per_user: 200000\nqueues: {queues}\n"
    with local_cluster(config=config, cancels=False), StandIns(nodes) as stand_ins:
        start = time.perf_counter()
        submit_many(busy, {"roles": [{"command": ["sleep"], "gpus": 8}], "time_limit_s": HOUR})
        wait_until(lambda: count_jobs() == (busy, 0), pause=0.5)
        placed = busy / (time.perf_counter() - start)
        rate = statistics.median(
            submit_many(WAITING // SHAPES, spec_of(shape)).rate for shape in range(SHAPES)
        )
        # For longer than the scheduler's periodic chores take to come round, and with new shapes among them.
        submits = [
            seconds
            for shape in range(SHAPES // 2, SHAPES + 10)
            for seconds in submit_many(50, spec_of(shape), clients=1, pause=0.01).seconds
        ]
        gang_seconds = statistics.median(time_gang(gang) for _ in range(GANGS))
        start_gang(gang)
        memory, before = memory_mib(scheduler_pid()), count_jobs()
        last_event = int(call("GetCluster")["last_event"])
        start = time.perf_counter()
        serving = restart_scheduler()
        stand_ins.await_connected()
        reconnected = time.perf_counter() - start
        links = stand_ins.await_connected()
        print(f"each node has {links} of an agent's 4 connections, as the limit on open files allows")
        # Longer than a node may be silent.
        time.sleep(20)
        disturbed = count_disturbances(last_event) + (count_jobs() != before)
    return Run(placed, rate, submits, gang_seconds, memory, serving, reconnected, disturbed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    nodes = parser.parse_args().nodes
    release = find_muster().parents[1] / "releases" / "0.1.0" / "bin"
    if not release.is_dir():
        sys.exit(f"there is no {release}; `./dev bench scale` builds it, in a clone with the whole history")
    new = measure(nodes)
    with mock.patch.dict(os.environ, PATH=f"{release}:{os.environ['PATH']}"):
        old = measure(nodes)
    slowest = 1000 * statistics.quantiles(new.submit_seconds, n=100)[-1]
    return conclude(
        "scale",
        [
            Figure("jobs started a second", new.starts_a_second, "0.1.0", old.starts_a_second, at_least=4),
            Figure("submissions a second", new.submissions_a_second, "0.1.0", old.submissions_a_second),
            Figure("ms to submit, median", 1000 * statistics.median(new.submit_seconds)),
            Figure("ms to submit, 99th percentile", slowest, at_most=50),
            Figure(f"s from submit to a gang of {nodes // 5:,} running", new.gang_seconds, at_most=1),
            Figure("MiB of memory", new.memory_mib, "0.1.0", old.memory_mib, at_most=0.5),
            Figure("s from restart to serving", new.serving_seconds, at_most=5),
            Figure(
                "s from the kill to all nodes connected",
                new.return_seconds,
                "0.1.0",
                old.return_seconds,
                at_most=0.25,
            ),
            Figure("jobs requeued or nodes lost", new.disturbances, at_most=0),
            Figure("jobs requeued or nodes lost, by 0.1.0", old.disturbances),
        ],
    )


if __name__ == "__main__":
    sys.exit(main())
