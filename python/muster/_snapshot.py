"""Lists directories, by the same rules as `muster submit`."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from muster._ignore import Rule, is_ignored, rules_above, rules_of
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
    return Entry(name, DIRECTORY) if stat.S_ISDIR(status.st_mode) else None


def _walk(root: Path, prefix: str, rules: list[Rule] | None, without: str) -> Iterator[Entry]:
    directory = root / prefix
    if prefix.count("/") >= MAX_DEPTH:
        raise InvalidJob(f"{directory} is over {MAX_DEPTH} levels deep", LEAVE_OUT)
    rules = None if rules is None else rules + rules_of(directory)
    for path in directory.iterdir():
        entry = describe(path, prefix + path.name)
        if (
            entry is None
            or str(path) == without
            or (rules is not None and is_ignored(path, entry.kind == DIRECTORY, rules))
        ):
            continue
        # The copy will have another path, so a link into the tree must not name the tree's.
        if entry.target.startswith("/") and Path(os.path.normpath(entry.target)).is_relative_to(root):
            entry.target = os.path.relpath(entry.target, directory)
        yield entry
        if entry.kind == DIRECTORY:
            yield from _walk(root, entry.path + "/", rules, without)


def list_all(root: Path) -> list[Entry]:
    return list(_walk(root, "", None, ""))


def list_project(root: Path, without: str = "") -> list[Entry]:
    entries = []
    for entry in _walk(root, "", rules_above(root), without):
        entries.append(entry)
        if len(entries) > MAX_ENTRIES:
            raise InvalidJob(f"{root} has over {MAX_ENTRIES} files", LEAVE_OUT)
    return entries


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
