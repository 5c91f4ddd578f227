"""Fits a line on all processes' shards."""

import os

import numpy
import xgboost
from xgboost.tracker import RabitTracker

host, port = os.environ["DMLC_TRACKER_URI"], int(os.environ["DMLC_TRACKER_PORT"])
task = os.environ["DMLC_TASK_ID"]
if task == "0":
    tracker = RabitTracker(int(os.environ["DMLC_NUM_WORKER"]), host, port, sortby="task")
    tracker.start()
with xgboost.collective.CommunicatorContext(dmlc_tracker_uri=host, dmlc_tracker_port=port, dmlc_task_id=task):
    # Alone, each would find its own slope: 2 or 4.
    x = numpy.tile([0.0, 1.0], 100)[:, None]
    model = xgboost.train({"nthread": 1}, xgboost.DMatrix(x, (2 + 2 * int(task)) * x), 50)
    print(f"world={xgboost.collective.get_world_size()} slope={model.inplace_predict(x)[1]:.2f}")
if task == "0":
    tracker.wait_for()
