"""A training that saves when it gets TERM. The argument says what it does meanwhile, or before."""

import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist


def for_five_seconds(act):
    for _ in range(500):
        act()
        time.sleep(0.01)


def save(*_):
    if sys.argv[1] == "sleeps":
        time.sleep(5)
    else:
        sender, receiver = socket.socketpair()
        with Path(os.environ["TMPDIR"], "part").open("wb", buffering=0) as file:
            acts = {
                "writes": lambda: file.write(bytes(4096)),
                "uploads": lambda: sender.send(b"x") and receiver.recv(1),
            }
            thread = threading.Thread(target=for_five_seconds, args=[acts[sys.argv[1]]])
            thread.start()
            thread.join()
    print("saved", flush=True)
    os._exit(0)


signal.signal(signal.SIGTERM, save)
dist.init_process_group("gloo")
dist.barrier()
print("ready", flush=True)
while True:
    if sys.argv[1] == "reduces":
        dist.all_reduce(torch.ones(1))
    time.sleep(0.01)
