"""Lists and fetches the files of a job, or those of all elements of an array."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from pathlib import Path

from muster import _runner
from muster._api import Api, Json
from muster._files import Files, free_name
from muster._namesakes import Namesakes
from muster._trees import DIRECTORY, Entry
from muster.errors import warn


def _are_alike(one: Entry, other: Entry) -> bool:
    is_hashed = one.size == 0 or bool(one.blobs)
    same = (one.kind, one.size, one.target, one.blobs) == (other.kind, other.size, other.target, other.blobs)
    return same and (is_hashed or one.modified_ns == other.modified_ns)


def _fit_beside(files: Files, earlier: dict[str, Entry], is_code: bool) -> None:
    """Drops the files that an earlier element has too, and renames those that differ from its own."""
    taken = {entry.path for entry in files.entries}
    fitting = []
    for entry in files.entries:
        if entry.kind != DIRECTORY and entry.path in earlier:
            if is_code or _are_alike(entry, earlier[entry.path]):
                continue
            name = free_name(entry.path, f"job-{files.job['id']}", lambda n: n in taken or n in earlier)
            if entry.path in files.unfinished:
                files.unfinished.add(name)
            entry.path = name
        fitting.append(entry)
    files.entries = fitting
    earlier.update((entry.path, entry) for entry in fitting)


def list_files(api: Api, job: Json, kind: str, paths: Sequence[str], unfinished: bool) -> list[Files]:
    """One for the job, or one for each of an array's elements that has had an attempt."""
    jobs = [job]
    if job["array"]:
        elements = api.pages("ListJobs", "jobs", {"all": True, "array": job["id"]})
        jobs = [api.call("GetJob", {"job": e["id"], "brief": True}) for e in elements if e["replicas"]]
    listings = [Files(api, each, kind, paths, unfinished) for each in jobs]
    earlier: dict[str, Entry] = {}
    for files in listings:
        files.entries = [entry for entry in files.entries if entry.path.partition("/")[0] != _runner.RESULTS]
        _fit_beside(files, earlier, kind == "CODE")
    return listings


def submission_ns(job: Json) -> int:
    """By the scheduler's clock."""
    return int(datetime.datetime.fromisoformat(job["submitted_at"].replace("Z", "+00:00")).timestamp() * 1e9)


def spare_users_files(api: Api, files: Files, directory: Path, submitted_ns: int | None) -> None:
    """For a pull into the submit directory. Without `submitted_ns`, the scheduler's clock gives the time."""
    job = files.job
    namesakes = Namesakes(files, directory)
    namesakes.spare_changed(submitted_ns or submission_ns(job))
    snapshot = Files(api, job, "CODE").entries if job["spec"]["snapshot"] else []
    namesakes.move_unseen_aside({entry.path for entry in snapshot})


def warn_of_files(job: Json) -> None:
    for warning in job["files"]["warnings"] if job["files"] else []:
        warn(warning)
