"""Uploads data sets from this machine, by the rules of filetree/trees/data_set.h."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from muster import _trees
from muster._api import Api, Json
from muster._snapshot import MAX_DEPTH
from muster._trees import DIRECTORY, FILE, LINK, Entry
from muster.errors import InvalidJob

MAX_ENTRIES = 5_000_000
ENTRIES_PER_TREE = 100_000
BYTES_PER_LIST = 24 << 20
# A file may change again within the tick of the clock in which it was listed.
TOO_RECENT_NS = 2 * 10**9


def _stays_inside(name: str, target: str) -> bool:
    """Whether a copy of the link would lead to the copy of its target."""
    place = os.path.normpath(os.path.join(os.path.dirname(name), target))
    is_plain = not os.path.isabs(target) and os.path.normpath(target) == target.rstrip("/")
    return is_plain and place.split("/")[0] != ".."


def _walk(path: Path, name: str, is_outside: bool, above: list[tuple[int, int]]) -> Iterator[Entry]:
    """Lists `path` and all below it. With `is_outside`, a link has led there."""
    target = os.readlink(path) if path.is_symlink() else ""
    if target and not path.exists():
        raise InvalidJob(f"the link {str(path)!r} leads nowhere", "mend or remove it")
    status = path.stat()
    if target and name and not is_outside and _stays_inside(name, target):
        yield Entry(name, LINK, target=target)
    elif stat.S_ISREG(status.st_mode):
        yield Entry(
            name or path.name, FILE, status.st_mode & 0o777, status.st_size, status.st_mtime_ns, source=path
        )
    elif stat.S_ISDIR(status.st_mode):
        identity = (status.st_dev, status.st_ino)
        if identity in above or len(above) >= MAX_DEPTH:
            raise InvalidJob(f"{str(path)!r} is too deep, or a link to a directory that holds it")
        if name:
            yield Entry(name, DIRECTORY, status.st_mode & 0o777)
        for each in os.listdir(path):
            below = f"{name}/{each}" if name else each
            yield from _walk(path / each, below, is_outside or bool(target and name), [*above, identity])


def _hash(root: Path, entries: list[Entry]) -> None:
    """Fills in the blobs. A file of the last listing is read again only if it has changed."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    memory = cache / "muster" / "data" / f"{_trees.name_of(bytes(root))[:32]}.json"
    known: dict[str, list[str]] = {}
    with contextlib.suppress(OSError, ValueError):
        known = json.loads(memory.read_text())
    fresh, began_ns = {}, time.time_ns()
    for entry in entries:
        if not isinstance(entry.source, Path):
            continue
        changed_ns = entry.source.stat().st_ctime_ns
        key = f"{entry.size} {entry.modified_ns} {changed_ns} {entry.path}"
        entry.blobs = known.get(key) or entry.hash()
        if changed_ns < began_ns - TOO_RECENT_NS:
            fresh[key] = entry.blobs
    with contextlib.suppress(OSError):
        memory.parent.mkdir(0o700, parents=True, exist_ok=True)
        memory.write_text(json.dumps(fresh))


def _cut_into_trees(entries: list[Entry]) -> Iterator[list[Entry]]:
    tree: list[Entry] = []
    size = 0
    for entry in sorted(entries, key=lambda each: os.fsencode(each.path)):
        if len(tree) == ENTRIES_PER_TREE or size > BYTES_PER_LIST:
            yield tree
            tree, size = [], 0
        tree.append(entry)
        size += len(entry.path) + len(entry.target) + 66 * len(entry.blobs)
    yield tree


def _list(root: Path, limit_mib: int) -> list[Entry]:
    entries = []
    for entry in _walk(root, "", False, []):
        entries.append(entry)
        if len(entries) > MAX_ENTRIES:
            raise InvalidJob(f"{root} has over {MAX_ENTRIES} files", "pack small files into archives")
    if not any(entry.kind == FILE for entry in entries):
        raise InvalidJob(f"{root} has no files", "check the path, and that its disk is mounted")
    if limit_mib and (total := sum(entry.size for entry in entries)) > limit_mib << 20:
        raise InvalidJob(
            f"the {total / 2**20:.0f} MiB of {root} do not fit in a node's cache of {limit_mib} MiB",
            "use a part of it, or have an administrator raise the agents' cache_limit",
        )
    return entries


def place_of(source: str, directory: str) -> str:
    """A path that leads through a link within the job's directory has its place where that link leads."""
    parent, root = Path(source).parent, Path(directory).resolve()
    if not directory or not parent.is_relative_to(directory) or not parent.resolve().is_relative_to(root):
        return source
    return str(directory / parent.resolve().relative_to(root) / Path(source).name)


def upload(api: Api, root: Path, limit_mib: int, project: str = "") -> Json:
    """Returns the fields of a DataSet that describe the files."""
    try:
        entries = _list(root, limit_mib)
        _hash(root, entries)
        trees = [_trees.upload(api, tree, root.name, project=project) for tree in _cut_into_trees(entries)]
    except OSError as error:
        raise InvalidJob(f"cannot read {error.filename!r}: {error.strerror}") from None
    return {
        "trees": trees,
        "bytes": sum(entry.size for entry in entries),
        "files": sum(entry.kind == FILE for entry in entries),
        "file": "" if root.is_dir() else root.name,
    }
