"""How a job ended: its failure, or its function's value or exception."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

from muster import _runner
from muster._api import Api, Json
from muster._files import Files
from muster.errors import JobFailed, MusterError, PythonMismatch, RemoteTraceback


def _unpickle(files: Files, prefix: str) -> list[Any]:
    wanted = [entry for entry in files.entries if Path(entry.path).name.startswith(prefix)]
    return [pickle.loads(b"".join(files.read(entry))) for entry in wanted]


def failure_of(job: Json) -> JobFailed:
    tail = (job["failure"] or {}).get("log_tail", "").rstrip()
    outcome = (
        f"job {job['id']} {'was cancelled' if job['state'] == 'CANCELLED' else 'failed: ' + job['message']}"
    )
    return JobFailed(f"{outcome}\n{tail}".rstrip())


def outcome_of(api: Api, job: Json) -> Any:  # noqa: ANN401
    """Of a function's job that has ended."""
    # To unpickle is to run code.
    if job["user"] != api.call("GetCluster")["user"]:
        raise MusterError(f"job {job['id']} is {job['user']}'s", "only its owner gets its result", "DENIED")
    if job["state"] != "SUCCEEDED" and job["reason"] != "EXIT_CODE":
        raise failure_of(job)
    files = Files(api, job, "RESULTS", [_runner.RESULTS])
    if job["state"] == "SUCCEEDED":
        return next(iter(_unpickle(files, f"result-{job['attempt']}-")), None)
    errors = _unpickle(files, f"error-{job['attempt']}-{job['failure']['rank']}-")
    if not errors:
        raise failure_of(job)
    error = min(errors, key=lambda each: each["time"])
    if error["status"] == _runner.EXIT_MISMATCH:
        raise PythonMismatch(error["text"])
    cause = RemoteTraceback(
        f"in job {job['id']}, on {job['failure']['replica']} ({job['failure']['node']}):\n{error['text']}"
    )
    try:
        exception, args = pickle.loads(error["exception"])
        # Unpickling passes them through __init__ once more.
        exception.args = args
    except Exception:
        # Its class may be the node's alone, or need other arguments.
        exception = JobFailed(f"job {job['id']} failed: {error['text'].splitlines()[-1]}")
    raise exception from cause
