"""One peer of a swarm, for files_spread.py. It needs Debian's Python, which has libtorrent.

With only DATA, it writes DATA.torrent. With DATA DIR ADDRESS PEERS..., it prints a line when it is ready,
joins the peers at the end of its input, and prints another when it has all.
"""

import os
import sys
import time
from pathlib import Path

import libtorrent

PORT = 6881


def describe(data: str) -> None:
    files = libtorrent.file_storage()
    libtorrent.add_files(files, data)
    torrent = libtorrent.create_torrent(files)
    libtorrent.set_piece_hashes(torrent, os.path.dirname(data))
    Path(f"{data}.torrent").write_bytes(libtorrent.bencode(torrent.generate()))


def join(data: str, directory: str, address: str, *peers: str) -> None:
    off = ["dht", "lsd", "upnp", "natpmp", "incoming_utp", "outgoing_utp"]
    settings = {"listen_interfaces": f"{address}:{PORT}", "unchoke_slots_limit": -1}
    session = libtorrent.session(settings | {f"enable_{name}": False for name in off})
    torrent = session.add_torrent({"ti": libtorrent.torrent_info(f"{data}.torrent"), "save_path": directory})
    while torrent.status().paused or str(torrent.status().state) not in ("downloading", "seeding"):
        time.sleep(0.05)
    print("ready", flush=True)
    sys.stdin.read()
    for peer in peers[: peers.index(address)]:
        torrent.connect_peer((peer, PORT))
    while not torrent.status().is_seeding:
        time.sleep(0.1)
    print("whole", flush=True)
    time.sleep(3600)


if __name__ == "__main__":
    describe(sys.argv[1]) if len(sys.argv) == 2 else join(*sys.argv[1:])
