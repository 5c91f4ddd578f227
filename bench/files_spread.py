"""The parts of files.py in which 16 nodes need the same thing."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from figures import Figure
from files_saves import MakeHosts
from images import make_image, make_wheel
from peer_hosts import HEAD, PeerHosts

NODES = 16
# All hosts share this machine's cores, so the links must be slow for them to be the limit.
MEGABITS = 50


def delivered(hosts: PeerHosts) -> int:
    """The bytes that the switch has sent to all hosts."""
    lines = Path(f"/proc/{hosts.daemons['scheduler'].pid}/net/dev").read_text().splitlines()
    return sum(int(line.partition(":")[2].split()[8]) for line in lines if "to-h" in line)


def start_cold(hosts: PeerHosts, nodes: int, options: list[object]) -> tuple[float, float, int]:
    """The seconds from a job's release to its end, those until 99% had arrived, and what the origin sent."""
    for path in [*hosts.dir.glob("cache-h*/*/*"), *hosts.dir.glob("h*/blobs/*")]:
        shutil.rmtree(path)
    job = hosts.user.submit("--hold", f"-N{nodes}", "--cpus", 8, *options, sh="true")
    os.sync()
    sent, before, start = hosts.traffic("scheduler")[1], delivered(hosts), time.monotonic()
    hosts.user("release", job)
    waiting = hosts.user.start("wait", job, "--timeout", "30m")
    samples = []
    while waiting.poll() is None:
        time.sleep(0.05)
        samples.append((time.monotonic() - start, delivered(hosts) - before))
    assert waiting.returncode == 0, waiting.stderr.read()
    arrived = next(at for at, count in samples if count >= 0.99 * samples[-1][1])
    return samples[-1][0], arrived, hosts.traffic("scheduler")[1] - sent


def compare(hosts: PeerHosts, what: str, options: list[object]) -> list[Figure]:
    hosts.shape(MEGABITS)
    one, _, copy = start_cold(hosts, 1, options)
    many, arrived, sent = start_cold(hosts, NODES, options)
    return [
        Figure(f"s until {what} is on {NODES} nodes", many, "one node", one, at_most=1.5),
        Figure("s until 99% of its bytes had arrived", arrived, "one node's whole time", one),
        Figure("MB that its origin sent", sent / 1e6, "to one node", copy / 1e6, at_most=1.2),
    ]


def by_torrent(hosts: PeerHosts, path: Path) -> float:
    """Each host knows all others from the start, and the time of their start is not counted."""
    program = ["/usr/bin/python3", str(Path(__file__).with_name("torrent_peer.py")), str(path)]
    subprocess.run(program, check=True)
    addresses = [HEAD, *(f"10.77.0.{10 + number}" for number in range(NODES))]
    places = [path.parent, *(hosts.cache(host) for host in hosts.hosts)]
    peers = [
        subprocess.Popen(
            [*hosts.within(name), *program, place, own, *addresses],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for name, place, own in zip(["scheduler", *hosts.hosts], places, addresses, strict=True)
    ]

    def await_all(act: Callable[[subprocess.Popen[bytes]], object]) -> None:
        for peer in peers:
            act(peer)
        assert all(peer.stdout and peer.stdout.readline() for peer in peers)

    try:
        await_all(lambda _: None)
        start = time.monotonic()
        await_all(lambda peer: peer.stdin and peer.stdin.close())
        return time.monotonic() - start
    finally:
        for peer in peers:
            peer.kill()


def data_set(make_hosts: MakeHosts) -> list[Figure]:
    with make_hosts(NODES) as hosts:
        path = hosts.dir / "data"
        path.mkdir()
        for number in range(32):
            (path / str(number)).write_bytes(os.urandom(8 << 20))
        figures = compare(hosts, "a data set of 256 MiB", ["--data", path])
        return [
            *figures,
            Figure("s for the same", figures[0].ours, "libtorrent", by_torrent(hosts, path), at_most=1),
        ]


def image(make_hosts: MakeHosts) -> list[Figure]:
    with make_hosts(NODES) as hosts:
        hosts.start_registry()
        archive = make_image(hosts.dir / "image.tar", python=True, files={"weights": os.urandom(128 << 20)})
        return compare(hosts, "an image of 150 MB", ["--image", hosts.push_image(archive, "train")])


def environment(make_hosts: MakeHosts) -> list[Figure]:
    """Real wheels would need an index that the hosts can reach, so these are made up: code, and a library."""
    with make_hosts(NODES) as hosts:
        modules = {f"tool/{path.name}": path.read_bytes() for path in Path(os.__file__).parent.glob("*.py")}
        make_wheel(hosts.dir / "wheels", "tool", modules | {"tool/library.so": os.urandom(128 << 20)})
        hosts.serve(
            "index", ["python3", "-m", "http.server", "--bind", HEAD, "--directory", "wheels", "8000"], 8000
        )
        lines = f"--no-index\n--trusted-host {HEAD}\n--find-links http://{HEAD}:8000/\ntool\n"
        return compare(
            hosts, "an environment of 150 MB", ["--requirements", hosts.user.write("requirements.txt", lines)]
        )
