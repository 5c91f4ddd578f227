"""Directories in the scheduler's blob store, as proto/files.proto defines them."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from muster import _wire
from muster._api import Api, Json
from muster._progress import Progress
from muster.errors import MusterError

FILE, DIRECTORY, LINK = 1, 2, 3
FORMAT_VERSION = 1
BLOB_BYTES = 2 << 20
# In base64 a request then stays below the API's limit.
BATCH_BYTES = 2900 << 10
BATCH_CONTENT_BYTES = 64 << 20
BATCH_BLOBS = 1000


@dataclass
class Entry:
    path: str
    kind: int = FILE
    mode: int = 0o644
    size: int = 0
    modified_ns: int = 0
    target: str = ""
    blobs: list[str] = field(default_factory=list)
    # Of one that is sent: its file, or its content.
    source: Path | bytes = b""
    # Of one that is fetched: where it lies, if the store does not have it.
    kept: Json | None = None

    def read_blob(self, index: int) -> bytes:
        start = index * BLOB_BYTES
        if isinstance(self.source, bytes):
            return self.source[start : start + BLOB_BYTES]
        with self.source.open("rb") as file:
            file.seek(start)
            return file.read(min(BLOB_BYTES, self.size - start))


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _encode(entry: Entry) -> bytes:
    fields: list[tuple[int, int | bytes]] = [(1, os.fsencode(entry.path)), (2, entry.kind)]
    if entry.kind == FILE:
        fields += [(3, entry.mode), (4, entry.size), (5, entry.modified_ns)]
    fields += [*((6, name.encode()) for name in entry.blobs), (7, os.fsencode(entry.target))]
    return b"".join(_wire.encode(*each) for each in fields)


def _decode(data: bytes) -> Entry:
    fields = list(_wire.decode(data))
    last = dict(fields)
    entry = Entry(
        os.fsdecode(last[1]),
        last[2],
        last.get(3, 0),
        last.get(4, 0),
        last.get(5, 0),
        os.fsdecode(last.get(7, b"")),
    )
    entry.blobs = [value.decode() for number, value in fields if number == 6]
    if 8 in last:
        kept = dict(_wire.decode(last[8]))
        entry.kept = {
            "node": kept[1].decode(),
            "replica": kept[2].decode(),
            "path": base64.b64encode(kept[3]).decode(),
        }
    return entry


def _put(api: Api, contents: Iterable[bytes]) -> None:
    # A node has no need of it.
    import zstandard

    compressor = zstandard.ZstdCompressor(level=1)
    frames: list[str] = []
    size = content_size = 0
    for content in contents:
        frame = compressor.compress(content)
        if (
            size + len(frame) > BATCH_BYTES
            or content_size + len(content) > BATCH_CONTENT_BYTES
            or len(frames) == BATCH_BLOBS
        ):
            api.call("PutBlobs", {"blobs": frames})
            frames, size, content_size = [], 0, 0
        frames.append(base64.b64encode(frame).decode())
        size, content_size = size + len(frame), content_size + len(content)
    api.call("PutBlobs", {"blobs": frames})


def upload(api: Api, entries: list[Entry], what: str) -> str:
    """Sends what the scheduler lacks, and returns the tree's name."""
    entries = sorted(entries, key=lambda entry: os.fsencode(entry.path))
    places = {}
    for entry in entries:
        entry.blobs = [_name_of(entry.read_blob(index)) for index in range(-(-entry.size // BLOB_BYTES))]
        places.update({name: (entry, index) for index, name in enumerate(entry.blobs)})
    listing = b"".join(_wire.encode(1, _encode(entry)) for entry in entries)
    parts = [listing[at : at + BLOB_BYTES] for at in range(0, len(listing), BLOB_BYTES)]
    root = _wire.encode(1, FORMAT_VERSION) + b"".join(
        _wire.encode(2, _name_of(part).encode()) for part in parts
    )
    own = {_name_of(blob): blob for blob in [root, *parts]}

    def read(name: str) -> bytes:
        if name in own:
            return own[name]
        entry, index = places[name]
        content = entry.read_blob(index)
        if _name_of(content) != name or len(content) != min(BLOB_BYTES, entry.size - index * BLOB_BYTES):
            raise MusterError(f"{entry.path!r} changed while it was being sent", "submit again", "CONFLICT")
        return content

    progress = Progress(f"sending {what}", sum(entry.size for entry in entries))
    while missing := api.call("OfferTree", {"tree": _name_of(root)})["missing"]:
        _put(api, progress.count(map(read, missing)))
    return _name_of(root)


class StoredTree:
    """One of a job's."""

    def __init__(self, api: Api, job: str, name: str) -> None:
        self._api = api
        self._job = job
        self.entries: list[Entry] = []
        if not name:
            return
        root = list(_wire.decode(b"".join(self._fetch([name]))))
        if (1, FORMAT_VERSION) not in root:
            raise MusterError("the job's files are in a later format", "upgrade muster-sdk")
        listing = b"".join(self._fetch([value.decode() for number, value in root if number == 2]))
        self.entries = [_decode(item) for number, item in _wire.decode(listing) if number == 1]

    def read(self, entry: Entry) -> Iterator[bytes]:
        if entry.kept is None:
            yield from self._fetch(entry.blobs)
            return
        for index, name in enumerate(entry.blobs):
            request = {"job": self._job, "kept": entry.kept, "offset": index * BLOB_BYTES}
            yield self._checked(base64.b64decode(self._api.call("ReadKeptFile", request)["data"]), name)

    def _fetch(self, names: list[str]) -> Iterator[bytes]:
        import zstandard

        done = 0
        while done < len(names):
            for frame in self._api.call(
                "GetBlobs", {"job": self._job, "names": names[done : done + BATCH_BLOBS]}
            )["blobs"]:
                yield self._checked(zstandard.decompress(base64.b64decode(frame), BLOB_BYTES), names[done])
                done += 1

    def _checked(self, content: bytes, name: str) -> bytes:
        if _name_of(content) != name:
            raise MusterError(f"a file of job {self._job} is damaged, or has changed on its node")
        return content


def write(entry: Entry, content: Iterable[bytes], directory: Path) -> None:
    """It follows no link below `directory`, and replaces a file only with a whole one."""
    parts = entry.path.split("/")
    if {"", ".", ".."} & set(parts):
        raise MusterError(f"{entry.path!r} is not a path below its directory")
    for part in parts if entry.kind == DIRECTORY else parts[:-1]:
        directory /= part
        if directory.is_symlink() or directory.is_file():
            raise MusterError(
                f"{directory} is in the way, and is no directory", "move it, or name another directory"
            )
        directory.mkdir(exist_ok=True)
    if entry.kind == DIRECTORY:
        return
    draft = directory / f".muster-{os.urandom(6).hex()}.part"
    try:
        if entry.kind == LINK:
            draft.symlink_to(entry.target)
        else:
            with open(
                draft, "xb", opener=lambda path, flags: os.open(path, flags, entry.mode & 0o777 | 0o600)
            ) as file:
                file.writelines(content)
            with contextlib.suppress(OverflowError):
                os.utime(draft, ns=(entry.modified_ns, entry.modified_ns))
        draft.replace(directory / parts[-1])
    finally:
        draft.unlink(missing_ok=True)
