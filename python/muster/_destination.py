"""Writes a job's files into a directory, as filetree/trees/destination.cc does."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from muster._trees import DIRECTORY, LINK, Entry
from muster.errors import MusterError

BLOCK_BYTES = 4096
ZEROS = bytes(BLOCK_BYTES)


class InTheWay(MusterError):
    """One entry cannot be written. The others still can."""


def _write_sparsely(path: Path, content: Iterable[bytes]) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        for piece in content:
            if ZEROS not in piece:
                file.write(piece)
                continue
            for start in range(0, len(piece), BLOCK_BYTES):
                block = piece[start : start + BLOCK_BYTES]
                if block == ZEROS:
                    file.seek(BLOCK_BYTES, os.SEEK_CUR)
                else:
                    file.write(block)
        file.truncate()


class Destination:
    """It follows no link below its directory, and replaces a file only with a whole one."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._root = directory
        # Set last, since a mode may forbid writing.
        self._modes: dict[Path, int] = {}

    def __enter__(self) -> Destination:
        return self

    def __exit__(self, *_: object) -> None:
        for path in sorted(self._modes, reverse=True):
            path.chmod(self._modes[path])

    def write(self, entry: Entry, content: Iterable[bytes]) -> None:
        parts = entry.path.split("/")
        if {"", ".", ".."} & set(parts):
            raise MusterError(f"{entry.path!r} is not a path below its directory")
        path = self._enter(parts[:-1]) / parts[-1]
        if entry.kind == DIRECTORY:
            is_new = not os.path.lexists(path)
            self._enter(parts)
            if is_new and entry.mode:
                self._modes[path] = entry.mode & 0o777
            return
        if path.is_dir() and not path.is_symlink():
            raise InTheWay(f"the directory {path} is in the way", "move it, or name another directory")
        draft = path.with_name(f".muster-{os.urandom(6).hex()}.part")
        try:
            if entry.kind == LINK:
                draft.symlink_to(entry.target)
            else:
                _write_sparsely(draft, content)
                draft.chmod(entry.mode & 0o777)
                with contextlib.suppress(OverflowError):
                    os.utime(draft, ns=(entry.modified_ns, entry.modified_ns))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _enter(self, parts: list[str]) -> Path:
        directory = self._root
        for part in parts:
            directory /= part
            with contextlib.suppress(FileExistsError):
                directory.mkdir()
            mode = directory.lstat().st_mode
            if not stat.S_ISDIR(mode):
                raise InTheWay(
                    f"{directory} is in the way, and is no directory", "move it, or name another directory"
                )
            # It may be a read-only one of an earlier pull.
            if mode & 0o700 != 0o700:
                directory.chmod(mode | 0o700)
                self._modes.setdefault(directory, stat.S_IMODE(mode))
        return directory
