"""Measures what Muster takes from a node: memory, CPU at rest, and a training's time."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from figures import Figure, conclude
from harness import reserved_address
from testbed import local_cluster, memory_mib

REST_SECONDS, TRAININGS, RANKS = 30, 5, 2
MB = 2**20 / 1e6
TRAIN = [
    "muster-trainer",
    "--data=synthetic",
    "--limit=12800",
    "--batch-size=64",
    "--epochs=4",
    "--log-every=12800",
]


def cpu_ns(pids: list[int]) -> int:
    tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


def children_of(pid: int) -> set[int]:
    return {int(child) for child in subprocess.getoutput(f"pgrep --parent {pid}").split()}


def at_rest() -> list[Figure]:
    subprocess.run(["muster", "run", "-N", str(RANKS), "--", "echo"], check=True, capture_output=True)
    time.sleep(2)
    agent = json.loads(subprocess.check_output(["muster", "up", "--json"]))["agents"][0]["pid"]
    (nursery,) = children_of(agent)
    before = cpu_ns([agent, nursery])
    time.sleep(REST_SECONDS)
    percent = (cpu_ns([agent, nursery]) - before) / REST_SECONDS / 1e7
    memory = memory_mib(agent) + memory_mib(nursery, "Anonymous")
    submit = ["muster", "submit", "--nodelist=node-0", "--", "sh", "-c", "seq 100000; sleep 60"]
    job = subprocess.check_output(submit, text=True).strip()
    time.sleep(2)
    (supervisor,) = children_of(nursery)
    private = memory_mib(supervisor, "Private_Dirty") + memory_mib(supervisor, "Private_Clean")
    subprocess.run(["muster", "rm", job], check=True)
    return [
        Figure("MB of an agent at rest", memory * MB, at_most=15),
        Figure("% of a core that it uses", percent, at_most=0.1),
        Figure("MB that a supervisor has to itself", private * MB, at_most=1),
    ]


def step_ms(log: str) -> float:
    # The first epoch warms up.
    return 1000 * 64 * RANKS / statistics.median(map(float, re.findall(r"samples_per_second=(\d+)", log)[1:]))


def train_by_hand() -> float:
    with reserved_address() as address:
        host, port = address.split(":")
        shared = {"MASTER_ADDR": host, "MASTER_PORT": port, "WORLD_SIZE": str(RANKS)}
        shared |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        ranks = [
            subprocess.Popen(
                TRAIN, env=os.environ | shared | {"RANK": str(rank)}, stdout=subprocess.PIPE, text=True
            )
            for rank in range(RANKS)
        ]
        return step_ms("".join(rank.communicate()[0] for rank in ranks))


def training() -> Figure:
    run = ["muster", "run", "--nodes", str(RANKS), "--cpus=1", "--", *TRAIN]
    rounds = [(step_ms(subprocess.check_output(run, text=True)), train_by_hand()) for _ in range(TRAININGS)]
    ours, by_hand = zip(*rounds, strict=True)
    spread = max(by_hand) / min(by_hand)
    print(f"the runs by hand differ by up to {100 * (spread - 1):.1f}%")
    return Figure(
        "ms of a training step",
        statistics.median(ours),
        "by hand",
        statistics.median(by_hand),
        at_most=max(1.01, max(by_hand) / statistics.median(by_hand)),
    )


def main() -> int:
    with local_cluster("--nodes", str(RANKS)):
        return conclude("footprint", [*at_rest(), training()])


if __name__ == "__main__":
    sys.exit(main())
