"""A job's output, as lines."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Iterator

from muster._api import Api, Json, hold_ms
from muster.errors import warn

MAX_LINE_BYTES = 1 << 20
CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b][^\x07\x1b]*(?:\x07|\x1b\\)?|[\x00-\x08\x0a-\x1f\x7f-\x9f]"
)


def printable(text: str) -> str:
    return CONTROL.sub("", text)


class LogLine(str):
    """Reads as `[worker-1] text`, or as the text alone without a prefix."""

    text: str
    replica: str
    rank: int
    attempt: int


def _line(data: bytes, stream: Json, attempt: int, prefix: bool) -> LogLine:
    # Of a progress bar, the last state.
    text = printable(data.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace"))
    line = LogLine(f"[{stream['label']}] {text}" if prefix else text)
    line.text, line.replica, line.rank, line.attempt = text, stream["replica"], stream["rank"], attempt
    return line


def read_lines(api: Api, request: Json, follow: bool, prefix: bool) -> Iterator[LogLine]:
    goes_on = follow and "attempt" not in request
    unfinished: dict[int, bytes] = {}
    while True:
        page = api.call(
            "ReadLogs",
            {**request, "wait_ms": hold_ms(math.inf) if follow else 0},
            math.inf if follow else None,
        )
        streams = {stream["rank"]: stream for stream in page["streams"]}
        offsets = {rank: stream["offset"] for rank, stream in streams.items()}
        request = {**request, "job": page["job"], "attempt": page["attempt"], "offsets": offsets}
        for piece in page["pieces"]:
            rank = piece["rank"]
            *whole, rest = (unfinished.get(rank, b"") + base64.b64decode(piece["data"])).split(b"\n")
            rest = rest[max(rest.rstrip(b"\r").rfind(b"\r"), 0) :]
            if len(rest) > MAX_LINE_BYTES:
                whole, rest = [*whole, rest], b""
            unfinished[rank] = rest
            yield from (_line(data, streams[rank], page["attempt"], prefix) for data in whole)
        if page["more"] or (follow and not page["complete"]):
            continue
        yield from (
            _line(data, streams[rank], page["attempt"], prefix) for rank, data in unfinished.items() if data
        )
        if page["incomplete"]:
            warn(f"a node did not deliver the end of job {page['job']}'s output")
        if not goes_on or page["last"]:
            return
        request = {**request, "attempt": page["attempt"] + 1, "offsets": {}, "tail": None}
        unfinished = {}
