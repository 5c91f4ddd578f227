"""Lists directories, by the same rules as `muster submit`."""

from __future__ import annotations

import math
import os
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from muster._project import GitRules, Scope, scope_of
from muster._trees import DIRECTORY, FILE, LINK, Entry
from muster.errors import InvalidJob

MAX_ENTRIES = 200_000
MAX_DEPTH = 100
LEAVE_OUT = "name what need not travel in .musterignore, or pass sync=False"


def describe(path: Path, name: str) -> Entry | None:
    """None for a socket, a device, or what has just gone."""
    try:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return Entry(name, LINK, target=os.readlink(path))
    except FileNotFoundError:
        return None
    if stat.S_ISREG(status.st_mode):
        return Entry(name, FILE, status.st_mode & 0o777, status.st_size, status.st_mtime_ns, source=path)
    return Entry(name, DIRECTORY, status.st_mode & 0o777) if stat.S_ISDIR(status.st_mode) else None


def _entries_in(root: Path, prefix: str) -> Iterator[Entry]:
    directory = root / prefix
    if prefix.count("/") >= MAX_DEPTH:
        raise InvalidJob(f"{directory} is over {MAX_DEPTH} levels deep", LEAVE_OUT)
    for name in sorted(os.listdir(directory), key=os.fsencode):
        if entry := describe(directory / name, prefix + name):
            # The copy may have another path, so a link into the tree must not name the tree's.
            if entry.target.startswith("/") and Path(os.path.normpath(entry.target)).is_relative_to(root):
                entry.target = os.path.relpath(entry.target, directory)
            yield entry


def _walk(root: Path, prefix: str) -> Iterator[Entry]:
    for entry in _entries_in(root, prefix):
        yield entry
        if entry.kind == DIRECTORY:
            yield from _walk(root, entry.path + "/")


def list_all(root: Path) -> list[Entry]:
    return list(_walk(root, ""))


class Project:
    """Lists what a snapshot of `root` has. The directory `without` and the paths `data` stay out.

    Raises TimeoutError at `deadline`, by the monotonic clock.
    """

    def __init__(
        self, root: Path, without: str = "", deadline: float = math.inf, data: Sequence[str] = ()
    ) -> None:
        self._data = {os.path.relpath(path, root) for path in data}
        self._root = root
        self._deadline = deadline
        self._without = Path(without).resolve() if without else None
        self.entries: list[Entry] = []
        # The outermost paths that the rules have left out.
        self.left_out: list[str] = []
        # The first repository about which git did not answer, and why. Its tracked files may be missing.
        self.git_failure = ""
        self._list_below("", scope_of(root))

    def _list_below(self, prefix: str, scope: Scope) -> None:
        self.git_failure = self.git_failure or scope.repository.failure
        for entry in _entries_in(self._root, prefix):
            if time.monotonic() > self._deadline:
                raise TimeoutError
            taken, left_out = len(self.entries), len(self.left_out)
            name = entry.path.removeprefix(prefix)
            if name not in (".git", ".muster") and entry.path not in self._data:
                self._visit(entry, name, scope)
            if len(self.entries) == taken and name != ".muster":
                self.left_out[left_out:] = [entry.path]

    def _visit(self, entry: Entry, name: str, scope: Scope) -> None:
        if entry.kind != DIRECTORY:
            if scope.takes_file(name):
                self._add(entry)
        elif (inner := scope.enter(name)) and inner.directory != self._without:
            self._add(entry)
            self._list_below(entry.path + "/", inner)
            if inner.state is GitRules.IGNORE_ALL and self.entries[-1] is entry:
                self.entries.pop()

    def _add(self, entry: Entry) -> None:
        if len(self.entries) == MAX_ENTRIES:
            raise InvalidJob(f"{self._root} has over {MAX_ENTRIES} files", LEAVE_OUT)
        self.entries.append(entry)


def list_project(root: Path) -> list[Entry]:
    return Project(root).entries


def check_size(entries: list[Entry], limit_mib: int, what: str, hint: str) -> None:
    total = sum(entry.size for entry in entries)
    if total > limit_mib << 20:
        biggest = sorted(entries, key=lambda entry: -entry.size)[:5]
        names = ", ".join(f"{entry.path} ({entry.size / 2**20:.1f} MiB)" for entry in biggest if entry.size)
        raise InvalidJob(
            f"{what} would be {total / 2**20:.1f} MiB, over the limit of {limit_mib} MiB; "
            f"the biggest files are {names}",
            hint,
        )
