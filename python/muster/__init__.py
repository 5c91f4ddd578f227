"""Run Python functions and distributed training on a Muster cluster.

>>> job = muster.Client().submit(train, kwargs={"lr": 0.1}, nodes=2, gpus=1)
>>> job.follow()
>>> job.result()
"""

from muster import search
from muster._files import File
from muster._logs import LogLine
from muster.client import Client, login
from muster.errors import InvalidJob, JobFailed, MusterError, MusterWarning, NotFound, PythonMismatch
from muster.inside import checkpoint, report
from muster.job import Job, Replica
from muster.local import LocalCluster, local_cluster
from muster.metric import Metric
from muster.reducers import use_reducers
from muster.study import Study, Trial

__version__ = "0.2.0"
__all__ = [
    "Client",
    "File",
    "InvalidJob",
    "Job",
    "JobFailed",
    "LocalCluster",
    "LogLine",
    "Metric",
    "MusterError",
    "MusterWarning",
    "NotFound",
    "PythonMismatch",
    "Replica",
    "Study",
    "Trial",
    "checkpoint",
    "local_cluster",
    "login",
    "report",
    "search",
    "use_reducers",
]
