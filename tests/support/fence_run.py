"""Cuts nodes off from the cluster, but not from a shared disk, and checks the jobs' ledgers on that disk.

It needs root.
"""

import itertools
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from testbed import Testbed, wait_until

# Each job has three hosts of its own: two to run on, and one to move to.
HOSTS_PER_JOB = 3
CONFIG = "max_drained_percent: 0\nmax_relocations: 1000\nsuspect_for: 0s"
# It saves as it runs, so that its restarts are not delayed.
WRITER = """
import os, sys, time
ledger = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
time.sleep(0.05)
open(os.environ["MUSTER_CHECKPOINT_DIR"] + "/state", "w").close()
while True:
    os.write(ledger, os.environ["MUSTER_ATTEMPT"].encode() + b"\\n")
    time.sleep(0.005)
"""


def attempts_in(ledger: Path) -> list[int]:
    return list(map(int, ledger.read_text().split("\n")[:-1])) if ledger.exists() else []


def count_late_writes(attempts: list[int]) -> int:
    newest = itertools.accumulate(attempts, max)
    return sum(attempt < most for attempt, most in zip(attempts, newest, strict=True))


def cut_one_job(bed: Testbed, hosts: list[str], cuts: int, chance: random.Random) -> Counter[str]:
    ledger = bed.dir / f"ledger-{hosts[0]}"
    others = ",".join(host for host in bed.hosts if host not in hosts)
    options = ["--nodes", "2", *(["--exclude", others] if others else [])]
    job = bed.muster("submit", *options, "--", sys.executable, "-c", WRITER, ledger).stdout.strip()

    def is_settled() -> bool:
        nodes = [node for node in bed.json("nodes") if node["name"] in hosts]
        shown = bed.json("show", job)
        return (
            all(node["state"] == "READY" and not node["leftovers"] for node in nodes)
            and shown["state"] == "RUNNING"
            and shown["attempt"] in attempts_in(ledger)[-5:]
        )

    tally: Counter[str] = Counter()
    for _ in range(cuts):
        wait_until(is_settled, pause=0.2)
        time.sleep(chance.uniform(0.5, 1.5))
        before = bed.json("show", job)
        host = chance.choice(before["replicas"])["node"]
        bed.cut(host)
        # It returns before it is declared down, while its successor waits, or after that has started.
        time.sleep(chance.uniform(1, 9))
        tally["cuts"] += 1
        tally["cuts that outlasted the successor's start"] += max(attempts_in(ledger)) > before["attempt"]
        bed.mend(host)
    wait_until(is_settled, pause=0.2)
    bed.muster("cancel", job)
    bed.muster("wait", job, check=False)
    attempts = attempts_in(ledger)
    tally.update(writes=len(attempts), restarts=max(attempts))
    tally["late writes"] = count_late_writes(attempts)
    return tally


def run_in(directory: Path, programs: Path, jobs: int, cuts: int, seed: int) -> Counter[str]:
    """The jobs take turns to be cut, and their cuts overlap."""
    with Testbed(directory, programs, jobs * HOSTS_PER_JOB, CONFIG) as bed, ThreadPoolExecutor(jobs) as pool:
        tasks = [
            pool.submit(
                cut_one_job, bed, bed.hosts[job::jobs], len(range(job, cuts, jobs)), random.Random(seed + job)
            )
            for job in range(jobs)
        ]
        return sum((task.result() for task in tasks), Counter())
