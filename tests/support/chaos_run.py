"""Runs multi-node jobs while it kills the scheduler and agents and cuts links, then checks for any harm.

Every process notes each line that it prints in its job's ledger, which no fault touches. It needs root.
"""

import argparse
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from testbed import Testbed, processes_of

HOSTS = 6
USERS = 16
CONFIG = "max_drained_percent: 0\nnode_timeout: 1500ms\nmass_silence_wait: 3s\nmax_relocations: 1000"
LINES = 10
SCRIPT = f"""
    note() {{ echo $MUSTER_ATTEMPT $RANK $1 >> ledgers/$MUSTER_JOB_NAME; }}
    note start
    for n in $(seq {LINES}); do echo $n; note $n; sleep 0.05; done"""


class Chaos:
    def __init__(self, bed: Testbed, args: argparse.Namespace) -> None:
        self.bed = bed
        self.args = args
        self.faults: Counter[str] = Counter()
        # By name, the id that the submission was acknowledged with.
        self.acknowledged: dict[str, str] = {}
        self.numbers = iter(range(sys.maxsize))
        self.failed = threading.Event()

    def is_over(self) -> bool:
        kills = self.faults["scheduler killed"] + self.faults["agent killed"]
        enough = kills >= self.args.kills and self.faults["link cut"] >= self.args.cuts
        return self.failed.is_set() or (enough and len(self.acknowledged) >= self.args.jobs)

    def insist(self, *args: object) -> str:
        """A command fails at once if the scheduler is down when it starts."""
        for _ in range(1000):
            result = self.bed.muster(*args, check=False)
            if "is not running" not in result.stderr:
                return result.stdout.strip()
            time.sleep(0.05)
        raise RuntimeError("the scheduler stays down")

    def use(self) -> None:
        while not self.is_over():
            number = next(self.numbers)
            name = f"{'wait' if number % 2 else 'restart'}-{number}"
            options = ["-J", name, "--request-key", name, "--on-node-lost", name.split("-")[0]]
            job = self.insist("submit", *options, "-N", 2 + number % 3, "--", "sh", "-c", SCRIPT)
            self.acknowledged[name] = job
            self.insist("wait", job)

    def kill_daemons(self, chance: random.Random) -> None:
        while not self.is_over():
            time.sleep(chance.uniform(0, 1))
            name = chance.choice(["scheduler", chance.choice(self.bed.hosts)])
            self.bed.kill(name)
            self.faults["scheduler killed" if name == "scheduler" else "agent killed"] += 1
            time.sleep(chance.choice([0, 0, 0, 0.3, 2]))
            self.bed.start(name, wait=name == "scheduler")

    def cut_links(self, chance: random.Random) -> None:
        while not self.is_over():
            host = chance.choice(self.bed.hosts)
            self.bed.cut(host)
            self.faults["link cut"] += 1
            time.sleep(chance.uniform(0.1, 3))
            self.bed.mend(host)
            time.sleep(chance.uniform(0, 0.5))

    def run(self) -> None:
        with ThreadPoolExecutor(USERS + 2) as pool:
            tasks = [pool.submit(self.use) for _ in range(USERS)]
            tasks.append(pool.submit(self.kill_daemons, random.Random(self.args.seed)))
            tasks.append(pool.submit(self.cut_links, random.Random(-self.args.seed)))
            try:
                for task in tasks:
                    task.add_done_callback(lambda done: self.failed.set() if done.exception() else None)
                for task in tasks:
                    task.result()
            finally:
                self.failed.set()

    def leftovers(self) -> list[object]:
        """After a generous wait for the last node to return and clean up."""
        for _ in range(600):
            left: list[object] = [
                path for host in self.bed.hosts for path in (self.bed.dir / host / "replicas").iterdir()
            ]
            left += [args for host in self.bed.hosts for args in processes_of(self.bed.dir / host).values()]
            if not left:
                break
            time.sleep(0.1)
        return left


def check_job(bed: Testbed, job: str, name: str, attempts: int, tally: Counter[str]) -> None:
    entries = [line.split() for line in (bed.dir / "ledgers" / name).read_text().splitlines()]
    starts = Counter((int(attempt), int(rank)) for attempt, rank, what in entries if what == "start")
    noted = {(int(attempt), int(rank)): int(what) for attempt, rank, what in entries if what != "start"}
    order = [int(attempt) for attempt, _, _ in entries]
    tally["processes"] += len(starts)
    tally["started twice"] += sum(count - 1 for count in starts.values())
    tally["overlaps"] += order != sorted(order)
    logged = defaultdict(list)
    for attempt in range(attempts):
        for line in bed.json("logs", job, "--attempt", attempt):
            logged[attempt, line["rank"]].append(line["text"])
    for process in starts.keys() | logged.keys():
        lines = [int(text) for text in logged[process] if text.isdigit()]
        tally["lines"] += len(lines)
        # A process can be stopped between printing a line and noting it.
        whole = [list(range(1, noted.get(process, 0) + extra)) for extra in (1, 2)]
        tally["logs with a line lost or doubled"] += lines not in whole


def audit(chaos: Chaos) -> bool:
    tally: Counter[str] = Counter()
    tally["left behind"] = len(chaos.leftovers())
    jobs = {job["id"]: job for job in chaos.bed.json("queue", "--all")}
    tally["submitted twice"] = len(jobs.keys() - chaos.acknowledged.values())
    for name, number in chaos.acknowledged.items():
        job = jobs.get(number, {})
        if (job.get("name"), job.get("state")) != (name, "SUCCEEDED"):
            tally["jobs lost or failed"] += 1
            print(f"{name} ({number}): {job.get('message')}")
            continue
        tally["restarts"] += job["attempt"]
        check_job(chaos.bed, number, name, job["attempt"] + 1, tally)
    faults = chaos.faults
    print(f"{len(chaos.acknowledged)} jobs, {tally['processes']} processes, {tally['lines']} log lines")
    print(f"faults: {', '.join(f'{count} x {kind}' for kind, count in sorted(faults.items()))}")
    print(f"{tally['restarts']} restarts after a node was declared down")
    harms = ["jobs lost or failed", "submitted twice", "started twice", "overlaps"]
    harms += ["logs with a line lost or doubled", "left behind"]
    for harm in harms:
        print(f"{tally[harm]:5}  {harm}")
    return not any(tally[harm] for harm in harms)


def run_in(directory: Path, programs: Path, args: argparse.Namespace) -> bool:
    (directory / "ledgers").mkdir()
    with Testbed(directory, programs, HOSTS, CONFIG) as bed:
        chaos = Chaos(bed, args)
        chaos.run()
        crashed = [name for name, daemon in bed.daemons.items() if daemon.poll() is not None]
        return audit(chaos) and not crashed
