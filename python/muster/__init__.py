"""Run Python functions and distributed training on a Muster cluster.

>>> job = muster.Client().submit(train, kwargs={"lr": 0.1}, nodes=2, gpus=1)
>>> job.follow()
>>> job.result()
"""

from muster._logs import LogLine
from muster.client import Client
from muster.errors import InvalidJob, JobFailed, MusterError, MusterWarning, NotFound, PythonMismatch
from muster.inside import checkpoint
from muster.job import Job, Replica
from muster.local import LocalCluster, local_cluster

__version__ = "0.1.0"
__all__ = [
    "Client",
    "InvalidJob",
    "Job",
    "JobFailed",
    "LocalCluster",
    "LogLine",
    "MusterError",
    "MusterWarning",
    "NotFound",
    "PythonMismatch",
    "Replica",
    "checkpoint",
    "local_cluster",
]
