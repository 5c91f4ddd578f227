"""Runs tasks in a block of two nodes. One of them fails."""

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def meet():
    import os
    import time
    from pathlib import Path

    Path(f"seen-{os.environ['MUSTER_NODE']}").touch()
    while len(list(Path().glob("seen-*"))) < 2:
        time.sleep(0.1)
    return os.environ["MUSTER_NODE"]


@parsl.python_app
def divide(n):
    return 1 / n


provider = SlurmProvider(nodes_per_block=2, max_blocks=1, launcher=SrunLauncher(), account="lab")
executor = HighThroughputExecutor(address="10.77.0.10", provider=provider, max_workers_per_node=1)
with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
    print("nodes", sorted(future.result() for future in [meet(), meet()]))
    print("results", divide(4).result(), type(divide(0).exception()).__name__)
