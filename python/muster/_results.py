"""What a job has left: its files, and among them its function's value or exception."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from muster import _runner, _snapshot, _trees
from muster._api import Api, Json
from muster.errors import JobFailed, MusterError, NotFound, PythonMismatch, RemoteTraceback


class Files:
    """A job's outputs or checkpoint, on a shared path or in the store."""

    def __init__(self, api: Api, job: Json, kind: str, below: str = "") -> None:
        self._tree = None
        if not job[f"{kind}_dir"]:
            self._tree = _trees.StoredTree(api, job["id"], job[f"{kind}_tree"])
            self.entries = [entry for entry in self._tree.entries if entry.path.startswith(below)]
            return
        directory = Path(job[f"{kind}_dir"])
        # A job that wrote nothing has lost its own directory.
        above = directory.parents[2 if directory.parents[1].name == ".muster" else 1]
        if not above.exists() and job["started_at"]:
            hint = "use a host that has that shared path, or submit with store_files=True"
            raise NotFound(
                f"the job's files lie in {directory}, which this host does not have", hint, "NOT_FOUND"
            )
        self.entries = _snapshot.list_all(directory / below) if (directory / below).exists() else []

    def read(self, entry: _trees.Entry) -> Iterator[bytes]:
        if self._tree:
            yield from self._tree.read(entry)
        elif isinstance(entry.source, Path):
            with entry.source.open("rb") as file:
                yield from iter(functools.partial(file.read, _trees.BLOB_BYTES), b"")

    def unpickle(self, prefix: str) -> list[Any]:
        wanted = [entry for entry in self.entries if Path(entry.path).name.startswith(prefix)]
        return [pickle.loads(b"".join(self.read(entry))) for entry in wanted]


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
    files = Files(api, job, "output", f"{_runner.RESULTS}/")
    if job["state"] == "SUCCEEDED":
        return next(iter(files.unpickle(f"result-{job['attempt']}-")), None)
    errors = files.unpickle(f"error-{job['attempt']}-{job['failure']['rank']}-")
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
