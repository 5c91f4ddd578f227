"""A training that saves when it gets TERM. The argument says what it does meanwhile, or before."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist


def write_slowly():
    with Path(os.environ["TMPDIR"], "part").open("wb", buffering=0) as file:
        for _ in range(500):
            file.write(bytes(4096))
            time.sleep(0.01)


def save(*_):
    if sys.argv[1] == "sleeps":
        time.sleep(5)
    else:
        if sys.argv[1] == "writes beside a collective":
            dist.all_reduce(torch.ones(1), async_op=True)
        # An upload that waits for its answer shows no sign of work.
        waits = sys.argv[1] == "awaits an answer"
        thread = threading.Thread(target=(lambda: time.sleep(5)) if waits else write_slowly)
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
