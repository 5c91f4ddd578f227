"""Says how far a long transfer has got."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator

SILENT_S = 2.0
INTERVAL_S = 10.0


class Progress:
    """A line now and then, which suits a notebook, a terminal and a log alike."""

    def __init__(self, activity: str, total_bytes: int) -> None:
        self._activity = activity
        self._total = total_bytes
        self._done = 0
        self._next = time.monotonic() + SILENT_S

    def count(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self._done = min(self._done + len(piece), self._total)
            if time.monotonic() >= self._next:
                self._next = time.monotonic() + INTERVAL_S
                line = f"{self._activity}: {self._done / 2**20:.1f} MiB of {self._total / 2**20:.1f} MiB"
                print(line, file=sys.stderr, flush=True)
            yield piece
