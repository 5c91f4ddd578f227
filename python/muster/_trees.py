"""Directories in the scheduler's blob store, as proto/files.proto defines them."""

from __future__ import annotations

import base64
import hashlib
import math
import os
import time
from collections.abc import Iterable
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

    def hash(self) -> list[str]:
        return [name_of(self.read_blob(index)) for index in range(-(-self.size // BLOB_BYTES))]


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _encode(entry: Entry) -> bytes:
    fields: list[tuple[int, int | bytes]] = [(1, os.fsencode(entry.path)), (2, entry.kind)]
    if entry.kind != LINK:
        fields.append((3, entry.mode))
    if entry.kind == FILE:
        fields += [(4, entry.size), (5, entry.modified_ns)]
    fields += [*((6, name.encode()) for name in entry.blobs), (7, os.fsencode(entry.target))]
    return b"".join(_wire.encode(*each) for each in fields)


def _put(api: Api, contents: Iterable[bytes], project: str) -> None:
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
            api.call("PutBlobs", {"blobs": frames, "project": project})
            frames, size, content_size = [], 0, 0
        frames.append(base64.b64encode(frame).decode())
        size, content_size = size + len(frame), content_size + len(content)
    api.call("PutBlobs", {"blobs": frames, "project": project})


def upload(api: Api, entries: list[Entry], what: str, deadline: float = math.inf, project: str = "") -> str:
    """Sends what the scheduler lacks, and returns the tree's name. Raises TimeoutError at `deadline`."""

    def read_in_time(entry: Entry, index: int) -> bytes:
        if time.monotonic() > deadline:
            raise TimeoutError
        return entry.read_blob(index)

    entries = sorted(entries, key=lambda entry: os.fsencode(entry.path))
    places = {}
    for entry in entries:
        if time.monotonic() > deadline:
            raise TimeoutError
        entry.blobs = entry.blobs or entry.hash()
        places.update({name: (entry, index) for index, name in enumerate(entry.blobs)})
    listing = b"".join(_wire.encode(1, _encode(entry)) for entry in entries)
    parts = [listing[at : at + BLOB_BYTES] for at in range(0, len(listing), BLOB_BYTES)]
    root = _wire.encode(1, FORMAT_VERSION) + b"".join(
        _wire.encode(2, name_of(part).encode()) for part in parts
    )
    own = {name_of(blob): blob for blob in [root, *parts]}

    def read(name: str) -> bytes:
        if name in own:
            return own[name]
        entry, index = places[name]
        content = read_in_time(entry, index)
        if name_of(content) != name or len(content) != min(BLOB_BYTES, entry.size - index * BLOB_BYTES):
            raise MusterError(f"{entry.path!r} changed while it was being sent", "submit again", "CONFLICT")
        return content

    progress = Progress(f"sending {what}", sum(entry.size for entry in entries))
    while missing := api.call("OfferTree", {"tree": name_of(root), "project": project})["missing"]:
        _put(api, progress.count(map(read, missing)), project)
    return name_of(root)
