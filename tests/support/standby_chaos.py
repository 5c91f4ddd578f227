"""Runs jobs, writers and readers while schedulers and etcd are killed, paused, cut off and wiped.

The judges are what the clients were told and the ledgers that jobs write, which no fault touches.
It needs root.
"""

import contextlib
import hashlib
import http.client
import itertools
import json
import random
import shutil
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from standby_hosts import StandbyHosts

NODES = 3
USERS = 3
LINES = 10
# One job in eight saves a file that is large enough for a second node.
SCRIPT = f"""
    note() {{ echo $MUSTER_ATTEMPT $RANK "$@" >> $LEDGERS/$MUSTER_JOB_NAME; }}
    note start
    head -c $((MUSTER_JOB_ID % 8 == 0 ? 9000000 : 2000)) /dev/urandom > early-$RANK
    muster checkpoint >/dev/null 2>&1
    for n in $(seq {LINES}); do echo $n; sleep 0.05; done
    head -c 2000 /dev/urandom > late-$RANK
    for name in early-$RANK late-$RANK; do note file $(sha256sum $name); done"""
HARMS = [
    "jobs lost or failed",
    "jobs submitted twice",
    "processes started twice",
    "logs with a line lost or doubled",
    "saved files lost or changed",
    "reads older than an acknowledged write",
    "problems that `admin check` found",
    "daemons that ended by themselves",
]


class Clients:
    def __init__(self, bed: StandbyHosts) -> None:
        self.bed = bed
        self.tally: Counter[str] = Counter()
        self.is_over = threading.Event()
        # By name, the id that the submission was acknowledged with.
        self.jobs: dict[str, str] = {}
        self.numbers = itertools.count()
        # The time limit of this job, in minutes, is a counter.
        self.register = bed.muster("submit", "--hold", "--time", 1, "--", "true").stdout.strip()
        self.written = 1
        self.tls = ssl.create_default_context(cafile=bed.dir / "s0/ca.pem")

    def insist(self, *args: object) -> str:
        """A command fails at once if no scheduler at all answers when it starts."""
        for _ in range(100):
            result = self.bed.muster(*args, check=False)
            if not any(words in result.stderr for words in ["cannot connect", "handshake", "gave up"]):
                return result.stdout.strip()
            time.sleep(0.1)
        raise RuntimeError(f"{args}: {result.stderr}")

    def run_jobs(self) -> None:
        while not self.is_over.is_set():
            name = f"job-{next(self.numbers)}"
            options = ["-J", name, "--request-key", name, "-N", 2, "-e", f"LEDGERS={self.bed.dir}/ledgers"]
            self.jobs[name] = self.insist("submit", *options, "--", "sh", "-c", SCRIPT)
            self.insist("wait", self.jobs[name])
            self.is_over.wait(1)

    def write(self) -> None:
        while not self.is_over.wait(0.05):
            value = self.written + 1
            self.insist("update", self.register, "--time", value)
            self.written = value
            self.judge(value, json.loads(self.insist("show", "--json", self.register)))

    def read_from(self, member: str) -> None:
        """Asks this one member, whatever it is by now."""
        headers = {"Authorization": f"Bearer {self.bed.env['MUSTER_TOKEN']}"}
        connection = http.client.HTTPSConnection(self.bed.address(member), 7460, timeout=6, context=self.tls)
        with self.bed.thread_on_switch():
            while not self.is_over.wait(0.05):
                least = self.written
                try:
                    connection.request("POST", "/api/v1/GetJob", json.dumps({"job": self.register}), headers)
                    response = connection.getresponse()
                    answer = json.load(response)
                except (OSError, http.client.HTTPException):
                    connection.close()
                    continue
                if response.status != 503:
                    self.judge(least, answer)

    def judge(self, least: int, job: Any) -> None:
        self.tally["reads"] += 1
        self.tally["reads older than an acknowledged write"] += (
            job.get("spec", {}).get("time_limit_s", 0) < 60 * least
        )


class Faults:
    """Two members at a time may be harmed, and so at times no majority is left."""

    def __init__(self, bed: StandbyHosts, seed: int) -> None:
        self.bed = bed
        self.chance = random.Random(seed)
        self.done: Counter[str] = Counter()

    @contextlib.contextmanager
    def killed(self, name: str) -> Iterator[None]:
        self.bed.kill(name)
        yield
        self.bed.start(name)

    @contextlib.contextmanager
    def unplugged(self, member: str) -> Iterator[None]:
        self.bed.pull_plug(member)
        yield
        self.bed.plug_in(member)

    def choices(self, member: str) -> dict[str, Callable[[], contextlib.AbstractContextManager[None]]]:
        bed = self.bed
        others = [each for each in bed.members if each != member]
        some = self.chance.sample(others, self.chance.choice([1, 2, 2]))
        daemons = [each for each in [member, f"{member}-etcd"] if each in bed.daemons]
        outward, inward = [(member, each) for each in some], [(each, member) for each in some]
        faults: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {
            "host killed": lambda: self.unplugged(member),
            "host paused": lambda: bed.paused(*daemons),
            "etcd killed": lambda: self.killed(f"{member}-etcd"),
            "etcd paused": lambda: bed.paused(f"{member}-etcd"),
            "partition": lambda: bed.losing(*outward, *inward),
            "one-way partition": lambda: bed.losing(*self.chance.choice([outward, inward])),
        }
        if member in bed.schedulers:
            faults |= {
                "scheduler killed": lambda: self.killed(member),
                "scheduler paused": lambda: bed.paused(member),
            }
        return faults

    def strike(self) -> None:
        leader = self.bed.leader()
        first = self.chance.choice([leader, *self.bed.members])
        second = self.chance.choice([each for each in self.bed.members if each != first])
        with contextlib.ExitStack() as faults:
            for member in [first, second][: self.chance.choice([1, 2, 2])]:
                kind, fault = self.chance.choice(list(self.choices(member).items()))
                faults.enter_context(fault())
                self.done[f"{kind} ({'leader' if member == leader else 'other'})"] += 1
                time.sleep(self.chance.choice([0, 0.2, 0.6, 1.3, 1.8]))

    def wipe(self) -> None:
        bed = self.bed
        bed.await_sync()
        leader = bed.leader()
        member = self.chance.choice([leader, *bed.members])
        part = self.chance.choice(["", "", "replication/etcd/data", "store", "blobs", "logs"])
        bed.pull_plug(member)
        # That another leads shows that it has all the data.
        survivor = bed.leader()
        bed.wipe(member, part)
        wiped = "etcd" if "etcd" in part else part or "disk"
        self.done[f"{wiped} wiped ({'leader' if member == leader else 'other'})"] += 1
        if part in ("store", "blobs", "logs"):
            bed.plug_in(member)
            return
        bed.mend(member)
        bed.add_standbys(survivor)

    def run(self, count: int) -> None:
        for turn in itertools.count(1):
            if self.done.total() >= count:
                return
            self.wipe() if turn % 12 == 4 else self.strike()


def audit_job(bed: StandbyHosts, job: dict[str, str], tally: Counter[str]) -> None:
    entries = [line.split() for line in (bed.dir / "ledgers" / job["name"]).read_text().splitlines()]
    starts = Counter(tuple(entry) for entry in entries if entry[2] == "start")
    tally["processes started twice"] += starts.total() - len(starts)
    logged = bed.json("logs", job["id"])
    for rank in range(2):
        lines = [line["text"] for line in logged if line["rank"] == rank]
        tally["logs with a line lost or doubled"] += lines != [str(n + 1) for n in range(LINES)]
    pulled = bed.dir / f"pulled-{job['id']}"
    bed.muster("pull", job["id"], pulled, check=False)
    found = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in pulled.glob("*-[01]")}
    noted = {
        entry[4]: entry[3] for entry in entries if entry[2] == "file" and int(entry[0]) == int(job["attempt"])
    }
    tally["saved files lost or changed"] += len(noted) != 4 or found != noted
    shutil.rmtree(pulled, ignore_errors=True)


def audit(bed: StandbyHosts, clients: Clients) -> None:
    """Each scheduler leads in its turn, and must have everything."""
    tally = clients.tally
    tally["daemons that ended by themselves"] = sum(each.poll() is not None for each in bed.daemons.values())
    for name in bed.schedulers:
        bed.await_sync()
        bed.muster("admin", "failover", name)
        jobs = {job["id"]: job for job in bed.json("queue", "--all")}
        tally["jobs submitted twice"] += len(jobs.keys() - {clients.register, *clients.jobs.values()})
        whole = [
            jobs[id_]
            for name, id_ in clients.jobs.items()
            if (jobs.get(id_, {}).get("name"), jobs.get(id_, {}).get("state")) == (name, "SUCCEEDED")
        ]
        tally["jobs lost or failed"] += len(clients.jobs) - len(whole)
        tally["restarts"] = sum(job["attempt"] for job in whole)
        for job in whole:
            audit_job(bed, job, tally)
        tally["problems that `admin check` found"] += bed.muster("admin", "check", check=False).returncode


def run_in(directory: Path, programs: Path, faults: int, seed: int, has_witness: bool = False) -> bool:
    (directory / "ledgers").mkdir()
    with StandbyHosts(directory, programs, NODES, "retention_interval: 2s", has_witness) as bed:
        (bed.project / "code").write_text(str(seed))
        clients, harm = Clients(bed), Faults(bed, seed)
        with ThreadPoolExecutor(USERS + 4) as pool:
            tasks = [pool.submit(clients.run_jobs) for _ in range(USERS)] + [pool.submit(clients.write)]
            tasks += [pool.submit(clients.read_from, name) for name in bed.schedulers]
            try:
                harm.run(faults)
            finally:
                clients.is_over.set()
            for task in tasks:
                task.result()
        terms = sum((directory / f"{name}.log").read_text().count("takes over") for name in bed.schedulers)
        audit(bed, clients)
    tally = clients.tally
    print(
        f"{harm.done.total()} faults: {', '.join(f'{n} x {kind}' for kind, n in sorted(harm.done.items()))}"
    )
    print(f"{terms} terms, {len(clients.jobs)} jobs with {tally['restarts']} restarts,", end=" ")
    print(f"{clients.written} writes, {tally['reads']} reads")
    for each in HARMS:
        print(f"{tally[each]:5}  {each}")
    return not any(tally[each] for each in HARMS)
