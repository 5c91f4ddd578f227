"""The user's files that have the names of those about to be pulled, and that must not be lost to them."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from muster._files import Files, free_name
from muster._trees import BLOB_BYTES, DIRECTORY, FILE, Entry, name_of
from muster.errors import warn

# A file from an earlier pull has the time at which the job wrote it, which is longer before its arrival.
_EDIT_NS = 20_000_000


class Namesakes:
    def __init__(self, files: Files, directory: Path) -> None:
        self._files = files
        self._directory = directory
        self._job = files.job["id"]

    def spare_whole(self) -> None:
        """Renames the job's files that may be half written."""
        for entry, _ in self._clashes():
            if entry.path in self._files.unfinished:
                entry.path = self._unused_name(entry.path, "unfinished")
                warn(f"{entry.path!r} may be half written, so it lies beside yours")

    def spare_changed(self, since_ns: int) -> None:
        """Renames the job's files where the user's have changed since then."""
        changed = [entry for entry, status in self._clashes() if status.st_ctime_ns >= since_ns]
        if changed:
            warn(
                f"you have changed {changed[0].path!r} meanwhile, so the job's version lies beside yours, "
                f"ending in .job-{self._job}"
            )
        for entry in changed:
            entry.path = self._unused_name(entry.path, f"job-{self._job}")

    def move_unseen_aside(self, snapshot: set[str]) -> None:
        """One that the snapshot left out, such as an ignored log, has a history that the job's lacks."""
        unseen = [
            entry.path for entry, _ in self._clashes() if entry.path not in snapshot and self._differs(entry)
        ]
        self._move_aside(unseen, "was no part of the snapshot")

    def move_edited_aside(self, since_ns: int) -> None:
        """Those that are newer than the job's, or were edited since then."""

        def is_edited(entry: Entry, status: os.stat_result) -> bool:
            written = status.st_mtime_ns
            return written > entry.modified_ns or (
                written >= since_ns and status.st_ctime_ns - written < _EDIT_NS
            )

        edited = [
            entry.path
            for entry, status in self._clashes()
            if is_edited(entry, status) and self._differs(entry)
        ]
        self._move_aside(edited, "has changes that the job's lacks")

    def move_stale_journals_aside(self) -> None:
        """SQLite would apply an older database's journal to the one that is pulled."""
        paths = {entry.path for entry in self._files.entries if entry.kind == FILE}
        journals = {path + ending for path in paths for ending in ("-wal", "-journal")} - paths
        stale = sorted(path for path in journals if os.path.isfile(self._directory / path))
        self._move_aside(stale, "belongs to an older database")

    def _clashes(self) -> list[tuple[Entry, os.stat_result]]:
        """Without the very files that an earlier pull has left."""
        found = [
            (entry, (self._directory / entry.path).lstat())
            for entry in self._files.entries
            if entry.kind != DIRECTORY and os.path.lexists(self._directory / entry.path)
        ]
        return [
            (entry, status)
            for entry, status in found
            if (status.st_size, status.st_mtime_ns) != (entry.size, entry.modified_ns)
        ]

    def _differs(self, entry: Entry) -> bool:
        path = self._directory / entry.path
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            pieces = iter(functools.partial(file.read, BLOB_BYTES), b"")
            return path.stat().st_size != entry.size or list(map(name_of, pieces)) != list(entry.blobs)

    def _unused_name(self, path: str, suffix: str) -> str:
        return free_name(path, suffix, lambda name: os.path.lexists(self._directory / name))

    def _move_aside(self, paths: list[str], reason: str) -> None:
        suffix = f"before-job-{self._job}"
        for path in paths:
            (self._directory / path).rename(self._directory / self._unused_name(path, suffix))
        if paths:
            warn(f"your {paths[0]!r} {reason}, so it is kept, ending in .{suffix}")
