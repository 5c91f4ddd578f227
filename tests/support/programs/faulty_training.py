"""A small data-parallel training in which one rank meets a fault. Usage: faulty_training.py KIND RANK"""

import ctypes
import importlib
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable

KIND = sys.argv[1]
IS_VICTIM = os.environ["RANK"] == sys.argv[2]
# Well over the benchmark's hang timeout.
LONG_S = 7


def write_slowly() -> None:
    with tempfile.TemporaryFile() as file:
        for _ in range(10 * LONG_S):
            file.write(bytes(200_000))
            time.sleep(0.1)


def main() -> None:
    if KIND == "missing module" and IS_VICTIM:
        importlib.import_module("not_installed")
    import torch
    import torch.distributed as dist

    if KIND == "slow start":
        time.sleep(4)
    dist.init_process_group("gloo")
    # DDP and the optimizers would triple the time that a rank takes to start.
    model = torch.nn.Linear(32, 1, bias=False)
    faults: dict[str, Callable[[], object]] = {
        "exception": lambda: model(torch.ones(3)),
        "segfault": lambda: ctypes.string_at(0),
        "memory limit": lambda: [torch.ones(25_000_000) for _ in range(20)],
        "sleeping rank": lambda: time.sleep(600),
        "mismatched collectives": lambda: dist.broadcast(
            torch.ones(4), (dist.get_rank() + 1) % dist.get_world_size()
        ),
        "full disk": lambda: os.write(os.open("/dev/full", os.O_WRONLY), b"weights"),
    }
    is_control = KIND in ("slow start", "long checkpoint", "silent but busy")
    for step in range(50) if is_control else itertools.count():
        if step == 5 and IS_VICTIM and KIND in faults:
            faults[KIND]()
        if step == 45 and KIND == "long checkpoint" and dist.get_rank() == 0:
            write_slowly()
        end = time.monotonic() + (LONG_S if step == 45 and KIND == "silent but busy" else 0)
        while time.monotonic() < end:
            torch.ones(200, 200) @ torch.ones(200, 200)
        (gradient,) = torch.autograd.grad(model(torch.randn(8, 32)).square().mean(), model.weight)
        dist.all_reduce(gradient)
        model.weight.data -= 0.01 * gradient
        print("step", step)
        time.sleep(0.1)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
