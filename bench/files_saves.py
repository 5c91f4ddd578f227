"""The parts of files.py that are about saves."""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from figures import Figure
from harness import eventually
from peer_hosts import PeerHosts, bucket_config

MakeHosts = Callable[..., AbstractContextManager[PeerHosts]]
ROUNDS = 3
LOSSES = 100

# Writes a checkpoint that nothing can compress, and asks for a save once all ranks have written theirs.
WRITER = """
import json, os, subprocess, sys, time
size, barrier = int(sys.argv[1]), sys.argv[2]
rank, ranks = os.environ.get("RANK", "0"), int(os.environ.get("WORLD_SIZE", "1"))
block = os.urandom(1 << 20)
start = time.monotonic()
with open(f"{os.environ['MUSTER_CHECKPOINT_DIR']}/shard-{rank}", "wb") as file:
    for number in range(size >> 20):
        file.write(number.to_bytes(8, "big") + block[8:])
written = time.monotonic()
open(f"{barrier}/{rank}", "w").close()
while len(os.listdir(barrier)) < ranks:
    time.sleep(0.005)
asked = time.monotonic()
if "MUSTER_JOB_ID" in os.environ:
    subprocess.run(["muster", "checkpoint"], check=True)
print(json.dumps({"write": written - start, "asked": asked, "safe": time.monotonic()}), flush=True)
"""

# Each save is checked at the next start, against a ledger of those that were reported safe.
SAVER = """
import hashlib, os, subprocess, sys, time
def content(step):
    return step.to_bytes(8, "big") + hashlib.shake_128(str(step).encode()).digest(12 << 20)
def note(line):
    with open(sys.argv[1], "a") as ledger:
        print(line, file=ledger)
found = open("model", "rb").read() if os.path.exists("model") else content(0)
step = int.from_bytes(found[:8], "big")
note(f"resumed {step if found == content(step) else -1}")
while True:
    step += 1
    with open("model.tmp", "wb") as file:
        file.write(content(step))
    os.rename("model.tmp", "model")
    if subprocess.run(["muster", "checkpoint"]).returncode == 0:
        note(f"safe {step}")
    time.sleep(0.1)
"""


def new_barrier(hosts: PeerHosts) -> str:
    barrier = hosts.dir / f"barrier-{os.urandom(4).hex()}"
    barrier.mkdir()
    return str(barrier)


def settle(hosts: PeerHosts, job: str) -> None:
    hosts.user("rm", job)
    eventually(lambda: not any(hosts.dir.glob("h*/copies/*")) and not any(hosts.dir.glob("h*/replicas/*")))
    for path in hosts.dir.glob("h*/blobs/*/*"):
        path.unlink()
    os.sync()


def save(hosts: PeerHosts, nodes: int, size: int) -> tuple[float, float, int]:
    """The seconds to write and until all is safe, and the bytes that the scheduler had received by then."""
    before = hosts.traffic("scheduler")[0]
    command = [sys.executable, "-c", WRITER, size, new_barrier(hosts)]
    run = hosts.user.start("run", f"-N{nodes}", "--cpus", 8, "--", *command, text=True)
    times = [json.loads(run.stdout.readline().partition("] ")[2]) for _ in range(nodes)]
    received = hosts.traffic("scheduler")[0] - before
    run.communicate()
    settle(hosts, hosts.user.json("queue", "--all")[0]["id"])
    took = max(each["safe"] for each in times) - min(each["asked"] for each in times)
    return times[0]["write"], took, received


def copy_with_rsync(hosts: PeerHosts, size: int) -> tuple[float, float]:
    """The seconds for the same write without Muster, and for rsync to take it to another host."""
    variables = {"MUSTER_CHECKPOINT_DIR": str(hosts.dir)}
    written = subprocess.check_output(
        [sys.executable, "-c", WRITER, str(size), new_barrier(hosts)], env=variables
    )
    ssh = (
        f"ssh -i {hosts.dir}/user -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oLogLevel=ERROR"
    )
    rsync = ["rsync", "--fsync", "-e", ssh, hosts.dir / "shard-0", f"10.77.0.1:{hosts.dir}/copy"]
    start = time.monotonic()
    subprocess.run([*hosts.within("h0"), *rsync], check=True)
    took = time.monotonic() - start
    for name in ["shard-0", "copy"]:
        (hosts.dir / name).unlink()
    os.sync()
    return json.loads(written)["write"], took


def start_sshd(hosts: PeerHosts) -> None:
    for name in ["host", "user"]:
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", hosts.dir / name], check=True)
    os.makedirs("/run/sshd", exist_ok=True)
    settings = [
        f"HostKey {hosts.dir}/host",
        f"AuthorizedKeysFile {hosts.dir}/user.pub",
        "StrictModes no",
        "PidFile none",
    ]
    hosts.serve("sshd", ["/usr/sbin/sshd", "-D", "-f", "/dev/null", *(f"-o{each}" for each in settings)], 22)


def one_save(make_hosts: MakeHosts) -> list[Figure]:
    large, small, megabits = 4 * 10**9, 500 << 20, 500
    with make_hosts(2, "retention_interval: 200ms") as hosts:
        start_sshd(hosts)
        rounds = [(*save(hosts, 1, large)[:2], *copy_with_rsync(hosts, large)) for _ in range(ROUNDS)]
        write, ours, plain_write, rsync = map(statistics.median, zip(*rounds, strict=True))
        hosts.shape(megabits)
        shaped = statistics.median(save(hosts, 1, small)[1] for _ in range(ROUNDS))
    return [
        Figure(
            "a save of 4 GB to a second node, MB/s",
            large / 1e6 / ours,
            "rsync",
            large / 1e6 / rsync,
            at_least=0.9,
        ),
        Figure("s for the program's write", write, "without Muster", plain_write, at_most=1.1),
        Figure("a save of 500 MiB, Mbit/s", 8 * small / 1e6 / shaped, "the link", megabits, at_least=0.8),
    ]


def shards(make_hosts: MakeHosts) -> list[Figure]:
    size = 120 << 20
    with make_hosts(8) as hosts:
        hosts.shape(100)
        one = save(hosts, 1, size)[1]
        _, eight, received = save(hosts, 8, size)
    return [
        Figure("s for 8 nodes to save 120 MiB each", eight, "one node", one, at_most=1.3),
        Figure(
            "MB that the scheduler received until then", received / 1e6, "saved", 8 * size / 1e6, at_most=0.01
        ),
    ]


def yielding(make_hosts: MakeHosts) -> list[Figure]:
    """One TCP connection stands for the training's traffic, between the two nodes that hold the save."""
    megabits, sent = 100, 50 * 10**6
    receiver = (
        "import socket\nwith socket.create_server(('10.77.0.11', 0)) as server:\n"
        "  print(server.getsockname()[1], flush=True); server.accept()[0].makefile('rb').read()"
    )
    sender = (
        f"import socket, sys; socket.create_connection(('10.77.0.11', sys.argv[1])).sendall(bytes({sent}))"
    )

    def rate() -> float:
        with subprocess.Popen(
            [*hosts.within("h1"), sys.executable, "-c", receiver], stdout=subprocess.PIPE, text=True
        ) as server:
            assert server.stdout
            port, start = server.stdout.readline().strip(), time.monotonic()
            subprocess.run([*hosts.within("h0"), sys.executable, "-c", sender, port], check=True)
        return 8 * sent / 1e6 / (time.monotonic() - start)

    with make_hosts(2) as hosts:
        hosts.shape(megabits)
        alone = rate()
        before = hosts.traffic("h1")[0]
        hosts.user(
            "submit", "--nodelist", "h0", "--", sys.executable, "-c", WRITER, 1 << 30, new_barrier(hosts)
        )
        eventually(lambda: hosts.traffic("h1")[0] > before + sent)
        return [Figure("Mbit/s of other traffic beside a save", rate(), "alone", alone)]


def losses(make_hosts: MakeHosts) -> list[Figure]:
    """The file store is out of reach throughout, so that every save depends on its second node."""
    chance = random.Random(1)
    config = bucket_config() + "node_timeout: 2s\nmax_drained_percent: 0\nmax_relocations: 1000\n"
    with make_hosts(4, config) as hosts:
        user, ledger = hosts.user, hosts.dir / "ledger"
        ledger.touch()
        job = user("submit", "--max-restarts", 1000, "--", sys.executable, "-c", SAVER, ledger).stdout.strip()
        for _ in range(LOSSES):
            saves = ledger.read_text().count("safe")
            eventually(lambda saves=saves: ledger.read_text().count("safe") > saves)
            time.sleep(chance.uniform(0, 0.6))
            shown = user.json("show", job)
            host = chance.choice([shown["replicas"][0]["node"], *shown["files"]["draining_from"]])
            hosts.destroy(host)
            hosts.replace(host)
            eventually(lambda: not any(each["lacks_second_copy"] for each in user.json("storage")["jobs"]))
        user("requeue", job)
        starts = ledger.read_text().count("resumed")
        eventually(lambda: ledger.read_text().count("resumed") > starts)
        lines = [line.split() for line in ledger.read_text().splitlines()]
    safe = lost = 0
    for word, step in lines:
        lost += word == "resumed" and int(step) < safe
        safe = int(step)
    return [
        Figure("nodes destroyed", LOSSES),
        Figure("restarts", sum(word == "resumed" for word, _ in lines) - 1),
        Figure("saves reported safe", sum(word == "safe" for word, _ in lines)),
        Figure("restarts without the last of those", lost, at_most=0),
    ]
