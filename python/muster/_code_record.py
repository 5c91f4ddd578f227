"""Records the small files of a job that runs in place, as client/session/code_record.cc does."""

from __future__ import annotations

import base64
import contextlib
import datetime
import fnmatch
import os
import time
from pathlib import Path

from muster import _snapshot, _trees
from muster._api import Api, Json
from muster.errors import MusterError

LARGEST_FILE = (1 << 20) - 1
MOST_BYTES = 32 << 20
MOST_FILES = 5000
MOST_UNRECORDED_BYTES = 64 << 10
PATIENCE_S = 1


def _choose(root: Path, files: list[_trees.Entry]) -> tuple[list[_trees.Entry], list[str]]:
    """The files to record, and the paths of the others. What is most likely code comes first."""
    chosen: list[_trees.Entry] = []
    skipped, size = [], 0
    for file in sorted(
        files, key=lambda each: (not each.path.endswith(".py"), each.path.count("/"), each.size)
    ):
        # The logs of earlier jobs are neither code nor input.
        if fnmatch.fnmatchcase(file.path, "slurm-*.out"):
            continue
        fits = file.size <= LARGEST_FILE and size + file.size <= MOST_BYTES and len(chosen) < MOST_FILES
        if fits and os.access(root / file.path, os.R_OK):
            chosen.append(file)
            size += file.size
        else:
            skipped.append(file.path)
    return chosen, skipped


def _unrecorded(**lists: list[str]) -> Json:
    unrecorded: Json = {name: [] for name in lists}
    size = 0
    for name, paths in lists.items():
        for path in map(os.fsencode, paths):
            if (size := size + len(path)) > MOST_UNRECORDED_BYTES:
                return {**unrecorded, "more": True}
            unrecorded[name].append(base64.b64encode(path).decode())
    return unrecorded


def record_code(api: Api, spec: Json, payload: Json) -> None:
    """Sets the spec's `code`, unless that fails or takes more than about a second."""
    root, deadline = Path(spec["dir"]), time.monotonic() + PATIENCE_S
    began = datetime.datetime.now(datetime.timezone.utc).isoformat()
    with contextlib.suppress(MusterError, OSError):
        project = _snapshot.Project(root, api.endpoint.local_dir, deadline)
        chosen, skipped = _choose(root, [each for each in project.entries if each.kind == _trees.FILE])
        chosen += [each for each in project.entries if each.kind != _trees.FILE]
        if chosen:
            spec["code"] = _trees.upload(api, chosen, "the code", deadline)
            ignored = [path for path in project.left_out if os.path.basename(path) != "__pycache__"]
            payload["unrecorded"] = {"time": began, **_unrecorded(ignored=ignored, skipped=skipped)}
