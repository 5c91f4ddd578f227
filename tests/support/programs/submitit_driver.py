"""Uses submitit as its own documentation does."""

import os
import time
from pathlib import Path

import submitit


def whoami():
    place = submitit.JobEnvironment()
    torch = submitit.helpers.TorchDistributedEnvironment().export()
    return place.global_rank, place.node, place.num_tasks, torch.master_addr


class Counter:
    """It is pickled at the warning, and finishes in its second life."""

    def __init__(self):
        self.lives = 0

    def __call__(self):
        self.lives += 1
        Path(f"life{self.lives}").touch()
        if self.lives == 1:
            time.sleep(600)
        return self.lives, os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def executor(**parameters):
    made = submitit.AutoExecutor(folder="logs/%j")
    assert made.cluster == "slurm"
    made.update_parameters(timeout_min=10, slurm_partition="learn", **parameters)
    return made


gang = executor(nodes=2, tasks_per_node=2, gpus_per_node=2, mem_gb=1).submit(whoami)
print("gang", gang.results())

array = executor(slurm_array_parallelism=2).map_array(pow, [2, 3, 0], [5, 2, -1])
print(
    "array",
    array[0].result(),
    array[1].result(),
    "ZeroDivisionError" in str(array[2].exception()),
    array[1].job_id,
)

counter = executor().submit(Counter())
while not Path("life1").exists():
    assert not counter.done()
    time.sleep(0.1)
counter._interrupt()
print("requeued", counter.result())

sleeper = executor().submit(time.sleep, 600)
sleeper.cancel()
while sleeper.get_info(mode="force")["State"] != "CANCELLED":
    time.sleep(0.1)
print("states", [job.get_info(mode="force")["State"] for job in [array[0], array[2], sleeper]])
