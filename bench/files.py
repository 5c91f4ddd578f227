"""How fast saves, data, images and environments move, on hosts that are network namespaces. It needs root."""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import files_launch
import files_saves
import files_spread
from figures import Figure, conclude
from peer_hosts import PeerHosts


@contextlib.contextmanager
def make_hosts(count: int, config: str = "") -> Iterator[PeerHosts]:
    with (
        tempfile.TemporaryDirectory(prefix="muster-", dir="/var/tmp") as name,
        PeerHosts(Path(name), count, config) as hosts,
    ):
        yield hosts


PARTS = {
    "save": files_saves.one_save,
    "shards": files_saves.shards,
    "yield": files_saves.yielding,
    "loss": files_saves.losses,
    "data": files_spread.data_set,
    "image": files_spread.image,
    "environment": files_spread.environment,
    "launch": files_launch.launches,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parts = parser.parse_args().parts
    if os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    figures: list[Figure] = []
    for part in parts:
        print(f"measuring: {part}", flush=True)
        figures += PARTS[part](make_hosts)
    return conclude("files", figures)


if __name__ == "__main__":
    sys.exit(main())
