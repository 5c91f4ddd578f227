"""Sums over its ranks. The last rank then raises with `fail`, and all stay with `stay`."""

import os
import sys
import time
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
total, neighbours = world.allreduce(world.rank), world.Split_type(MPI.COMM_TYPE_SHARED).size
print(f"{MPI.get_vendor()[0]}: sum {total} on {os.environ['MUSTER_NODE']} with {neighbours}", flush=True)
world.barrier()
if "fail" in sys.argv and world.rank == world.size - 1:
    raise ValueError
if "stay" in sys.argv:
    Path("begun").touch()
    time.sleep(600)
world.barrier()
