"""Runs as `python` does, with a PyTorch whose "CUDA" is the CPU, and shows up in the stand-in for NVML.

A card's file `flips` makes its arithmetic wrong, `hangs` makes it never answer, and `slow` slows it down.
"""

import ctypes
import os
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

CARD_BYTES = 80 << 30
state = SimpleNamespace(device=0, mib=0)
cuda = ctypes.CDLL("libcuda.so.1")
cuda.standInVisibleGpus.restype = ctypes.c_char_p


def visible():
    return cuda.standInVisibleGpus().decode().split()


def card():
    return Path(os.environ["STAND_IN_GPUS"], visible()[state.device].rpartition("-")[2])


def allocate(size):
    fraction = float(os.environ.get("PYTORCH_ALLOC_CONF", ":1").partition(":")[2])
    if (state.mib << 20) + size > fraction * CARD_BYTES:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate too much")
    state.mib += size >> 20
    (card() / "contexts").mkdir(exist_ok=True)
    (card() / "contexts" / str(os.getpid())).write_text(str(state.mib + 500))


def is_cuda(value):
    return isinstance(value, (str, torch.device)) and str(value).startswith("cuda")


class OnCpu(TorchFunctionMode):
    """Large tensors on a GPU are only counted, and large matrices are made small."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if is_cuda(kwargs.get("device")):
            kwargs["device"] = "cpu"
            is_large = function is torch.empty and kwargs.get("dtype") is torch.uint8
            allocate(args[0] if is_large else 0)
            if function in (torch.empty, torch.arange):
                args = (min(args[0], 1 << 16),)
        if function is torch.randint:
            args = (*args[:2], tuple(min(side, 64) for side in args[2]))
        if function is torch.Tensor.to and is_cuda(args[1]):
            args = (args[0], "cpu", *args[2:])
        try:
            result = function(*args, **kwargs)
        except IndexError:
            raise RuntimeError("CUDA error: device-side assert triggered") from None
        if function is torch.Tensor.matmul and result.dtype is torch.float16:
            time.sleep(600 if (card() / "hangs").exists() else 0.1 if (card() / "slow").exists() else 0.01)
            result[3, 5] += (card() / "flips").exists()
        return result


torch.cuda.is_available = lambda: bool(visible())
torch.cuda.device_count = lambda: len(visible())
torch.cuda.get_device_properties = lambda at: SimpleNamespace(uuid=visible()[at].removeprefix("GPU-"))
torch.cuda.set_device = lambda at: setattr(state, "device", at)
torch.cuda.mem_get_info = lambda _device: (3 << 30, CARD_BYTES)
torch.cuda.synchronize = lambda _device=None: None
start_group = dist.init_process_group
dist.init_process_group = lambda _backend, **options: start_group("gloo", **options)

with OnCpu():
    if sys.argv[1] == "-c":
        exec(sys.argv[2], {})
    else:
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
