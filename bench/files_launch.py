"""The part of files.py that launches jobs beside saves and a collection."""

import base64
import hashlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import zstandard
from figures import Figure
from files_saves import MakeHosts
from harness import User, eventually
from muster import _wire
from raw_api import call, connect

JOBS = 100_000
BATCH = 250

SAVES_SMALL_CHANGES = """
import os, subprocess, sys, time
os.chdir(os.environ["MUSTER_CHECKPOINT_DIR"])
rank = os.environ["RANK"]
for number in range(3000):
    open(f"shard-{rank}-{number}", "w").write("x")
while subprocess.run(["muster", "checkpoint"]).returncode == 0:
    print("saved", flush=True)
    open(f"model-{rank}", "wb").write(os.urandom(16 << 20))
    time.sleep(1)
"""


def name_of(blob: bytes) -> bytes:
    return hashlib.sha256(blob).hexdigest().encode()


def add_finished_jobs(user: User, first: int) -> None:
    """Each has a snapshot of its own."""
    blobs, trees = [], []
    for number in range(first, first + BATCH):
        content = f"print({number})".encode()
        fields: list[tuple[int, int | bytes]] = [
            (1, b"train.py"),
            (2, 1),
            (3, 0o644),
            (4, len(content)),
            (6, name_of(content)),
        ]
        part = _wire.encode(1, b"".join(_wire.encode(*each) for each in fields))
        root = _wire.encode(1, 1) + _wire.encode(2, name_of(part))
        blobs += [content, part, root]
        trees.append(name_of(root).decode())
    connection = connect(user)
    # That keeps the collections from taking them.
    for tree in trees:
        assert call(connection, "OfferTree", {"tree": tree})[0] == 200
    frames = [base64.b64encode(zstandard.compress(blob)).decode() for blob in blobs]
    assert call(connection, "PutBlobs", {"blobs": frames})[0] == 200
    for tree in trees:
        spec = {"hold": True, "dir": "/project", "snapshot": tree, "roles": [{"command": ["true"]}]}
        status, answer = call(connection, "SubmitJob", {"spec": spec})
        assert status == 200, answer
        assert call(connection, "CancelJob", {"job": answer["job"]["id"]})[0] == 200


def time_launches(user: User, before: Callable[[], object] = lambda: None) -> float:
    """The median, in milliseconds, for a job with a snapshot that is new."""
    times = []
    for _ in range(41):
        before()
        user.write("train.py", os.urandom(8).hex())
        start = time.monotonic()
        user("run", "--", "true")
        times.append(1000 * (time.monotonic() - start))
        time.sleep(0.1)
    return statistics.median(times)


def launches(make_hosts: MakeHosts) -> list[Figure]:
    with make_hosts(4, "keep_jobs: 200000\nretention_interval: 200ms\n") as hosts:
        user = hosts.user
        user.dir, user.prefix = hosts.dir, []
        # So that the saves wait for their links, and not for the cores that all hosts share here.
        hosts.shape(100)
        fresh = time_launches(user)
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda first: add_finished_jobs(user, first), range(0, JOBS, BATCH)))
        os.sync()
        idle = time_launches(user)
        old = iter(range(1000, JOBS, 50))
        collecting = time_launches(user, lambda: user("rm", *range(first := next(old), first + 50)))
        gang = user("submit", "-N4", "--", sys.executable, "-c", SAVES_SMALL_CHANGES).stdout.strip()
        eventually(lambda: len(user.log(gang)) >= 8)
        saving = time_launches(user)
    return [
        Figure(
            f"ms to run a job with a snapshot, after {JOBS:,} such", idle, "a new cluster", fresh, at_most=2
        ),
        Figure("beside collections", collecting, "alone", idle, at_most=2),
        Figure("beside a gang that saves", saving, "alone", idle, at_most=2),
    ]
