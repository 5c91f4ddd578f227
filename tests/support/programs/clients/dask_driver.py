"""Computes on two workers, loses one of them, and computes again."""

import os

from dask_jobqueue import SLURMCluster
from distributed import Client, wait

if __name__ == "__main__":
    scheduler = {"host": "h0", "dashboard_address": None}
    with (
        SLURMCluster(cores=5, processes=1, memory="2GB", nanny=False, scheduler_options=scheduler) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        pids = client.run(os.getpid)
        print("nodes", sorted(client.run(os.getenv, "MUSTER_NODE").values()))
        squares = client.map(lambda n: n * n, range(100))
        wait(squares)
        os.kill(min(pids.values()), 9)
        print("sum", client.submit(sum, squares).result())
