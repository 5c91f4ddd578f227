"""The files that a job has left: in the scheduler's store, on nodes, or on a shared path."""

from __future__ import annotations

import base64
import functools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from muster import _snapshot, _trees
from muster._api import Api, Json
from muster._destination import Destination, InTheWay
from muster._progress import Progress
from muster._trees import BLOB_BYTES, DIRECTORY, Entry
from muster.errors import MusterError, NotFound

KINDS = {"FILE": _trees.FILE, "DIRECTORY": DIRECTORY, "LINK": _trees.LINK}
NAME_MAX = 255


@dataclass(frozen=True)
class File:
    """A line of `muster pull --list`. `node` has it if the store does not."""

    path: str
    size: int
    target: str | None
    node: str | None
    unfinished: bool


def _text(field: str) -> str:
    return os.fsdecode(base64.b64decode(field))


def _entry_of(item: Json) -> Entry:
    return Entry(
        _text(item["path"]),
        KINDS[item["kind"]],
        item["mode"],
        item["size"],
        item["modified_ns"],
        _text(item["target"]),
        item["blobs"],
        kept=item["kept"],
    )


def _is_chosen(path: str, patterns: Sequence[str]) -> bool:
    def matches(pattern: str) -> bool:
        wanted, names = Path(pattern).parts, path.split("/")
        return len(wanted) <= len(names) and all(
            name == each or fnmatchcase(name, each) for name, each in zip(names, wanted)
        )

    depths = range(path.count("/") + 1)
    return not patterns or any(
        matches(each.replace("**/", "*/" * depth, 1)) for each in patterns for depth in depths
    )


def free_name(path: str, suffix: str, is_taken: Callable[[str], bool]) -> str:
    directory, slash, name = path.rpartition("/")
    number = 1
    while True:
        ending = f".{suffix}" if number == 1 else f".{suffix}.{number}"
        stem = os.fsencode(name)[: NAME_MAX - len(ending)].decode(errors="ignore")
        if not is_taken(candidate := f"{directory}{slash}{stem}{ending}"):
            return candidate
        number += 1


class Files:
    """`kind` is RESULTS, CHECKPOINT or CODE, as in ListFiles."""

    def __init__(
        self, api: Api, job: Json, kind: str, paths: Sequence[str] = (), unfinished: bool = False
    ) -> None:
        self._api = api
        self.job = job
        self._job = job["id"]
        self.entries: list[Entry] = []
        self.unfinished: set[str] = set()
        shared = {"RESULTS": job["output_dir"], "CHECKPOINT": job["checkpoint_dir"]}.get(kind)
        if kind == "RESULTS" or unfinished or not shared:
            self._list_stored(kind, paths, unfinished)
        if shared and not unfinished:
            self._list_shared(Path(shared), paths, has_started=bool(job["started_at"]))

    def listed(self) -> list[File]:
        return [
            File(
                each.path,
                each.size,
                each.target or None,
                each.kept["node"] if each.kept else None,
                each.path in self.unfinished,
            )
            for each in self.entries
            if each.kind != DIRECTORY
        ]

    def read(self, entry: Entry, blobs: Iterator[bytes] | None = None) -> Iterator[bytes]:
        """`blobs` begins with the entry's, if it is given."""
        if isinstance(entry.source, Path):
            with entry.source.open("rb") as file:
                yield from iter(functools.partial(file.read, BLOB_BYTES), b"")
        elif entry.kept:
            for index in range(-(-entry.size // BLOB_BYTES)):
                request = {"job": self._job, "kept": entry.kept, "offset": index * BLOB_BYTES}
                content = base64.b64decode(self._api.call("ReadKeptFile", request)["data"])
                yield self._checked(content, entry.blobs[index]) if entry.blobs else content
        else:
            blobs = blobs or self._fetch(entry.blobs)
            for _ in entry.blobs:
                yield next(blobs)

    def write(self, directory: Path) -> None:
        """What the store has comes first, so that a node that is down keeps back only its own."""
        progress = Progress("fetching", sum(entry.size for entry in self.entries))
        blobs = self._fetch([name for entry in self.entries if not entry.kept for name in entry.blobs])
        obstacles = []
        with Destination(directory) as destination:
            for entry in sorted(self.entries, key=lambda entry: entry.kept is not None):
                content = progress.count(self.read(entry, blobs))
                try:
                    destination.write(entry, content)
                except InTheWay as error:
                    obstacles.append(error)
                    deque(content, maxlen=0)
        if obstacles:
            raise obstacles[0]

    def _list_stored(self, kind: str, paths: Sequence[str], unfinished: bool) -> None:
        encoded = [base64.b64encode(os.fsencode(path)).decode() for path in paths]
        request = {"job": self._job, "kind": kind, "paths": encoded, "unfinished": unfinished}
        version = None
        while True:
            page = self._api.call("ListFiles", {**request, "offset": len(self.entries)})
            is_outdated, version = self.entries and page["version"] != version, page["version"]
            self.entries = [] if is_outdated else [*self.entries, *map(_entry_of, page["entries"])]
            self.unfinished = set(map(_text, page["unfinished"]))
            if not is_outdated and not page["more"]:
                return

    def _list_shared(self, directory: Path, paths: Sequence[str], has_started: bool) -> None:
        # A job that wrote nothing has lost its own directory.
        above = directory.parents[2 if directory.parents[1].name == ".muster" else 1]
        if not above.exists() and has_started:
            hint = "use a host that has that shared path, or submit with store_files=True"
            raise NotFound(
                f"the job's files lie in {directory}, which this host does not have", hint, "NOT_FOUND"
            )
        found = _snapshot.list_all(directory) if directory.exists() else []
        shared = {entry.path: entry for entry in found if _is_chosen(entry.path, paths)}
        # As in the store, an output keeps its name and a file of the workspace gives way.
        names = {"": ""}
        taken = shared.keys() | {entry.path for entry in self.entries}
        for entry in self.entries:
            parent, _, name = entry.path.rpartition("/")
            path = f"{names.get(parent, parent)}/{name}".lstrip("/")
            if path in shared and not entry.kind == shared[path].kind == DIRECTORY:
                path = free_name(path, "workspace", taken.__contains__)
            names[entry.path] = entry.path = path
        self.entries = [*shared.values(), *self.entries]

    def _fetch(self, names: list[str]) -> Iterator[bytes]:
        import zstandard

        done = 0
        while done < len(names):
            request = {"job": self._job, "names": names[done : done + _trees.BATCH_BLOBS]}
            for frame in self._api.call("GetBlobs", request)["blobs"]:
                yield self._checked(zstandard.decompress(base64.b64decode(frame), BLOB_BYTES), names[done])
                done += 1

    def _checked(self, content: bytes, name: str) -> bytes:
        if _trees.name_of(content) != name:
            raise MusterError(f"a file of job {self._job} is damaged, or has changed on its node")
        return content
