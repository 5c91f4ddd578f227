"""Runs a task on each node, and one whose worker dies once. Then it does as its argument says."""

import os
import sys
import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@ray.remote
def where():
    return os.environ["MUSTER_NODE"]


@ray.remote(max_retries=1)
def dies_once(mark):
    if not os.path.exists(mark):
        os.mkdir(mark)
        os._exit(1)
    return "retried"


ray.init(address="auto")
on_each = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
print("nodes", sorted(ray.get([where.options(scheduling_strategy=each).remote() for each in on_each])))
print("cpus", ray.cluster_resources()["CPU"])
print(ray.get(dies_once.options(scheduling_strategy=on_each[0]).remote(f"died-{os.getpid()}")), flush=True)
if sys.argv[1] == "stay":
    time.sleep(600)
sys.exit(int(sys.argv[1]))
