"""Sums over its ranks. With `fail`, the last rank then fails in the first attempt; with `stay`, all stay."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

if "deepspeed" in sys.argv:
    import deepspeed

    deepspeed.init_distributed("gloo")
else:
    dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
print(
    f"sum {int(total)} on {os.environ['MUSTER_NODE']} in attempt {os.environ['MUSTER_ATTEMPT']}", flush=True
)
if "stay" in sys.argv:
    Path("begun").touch()
    time.sleep(600)
dist.barrier()
fails = (
    "fail" in sys.argv
    and dist.get_rank() == dist.get_world_size() - 1
    and os.environ["MUSTER_ATTEMPT"] == "0"
)
dist.destroy_process_group()
sys.exit(3 if fails else 0)
