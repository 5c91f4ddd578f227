"""The little of protobuf's encoding that trees need, so that the SDK pins no version of that library."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

NUMBER, BYTES = 0, 2


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def encode(field: int, value: int | bytes) -> bytes:
    if not value:
        return b""
    if isinstance(value, int):
        return _varint(field << 3 | NUMBER) + _varint(value)
    return _varint(field << 3 | BYTES) + _varint(len(value)) + value


def decode(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0

    def take_varint() -> int:
        nonlocal at
        number = 0
        for shift in range(0, 70, 7):
            at += 1
            number |= (data[at - 1] & 0x7F) << shift
            if data[at - 1] < 0x80:
                break
        return number

    while at < len(data):
        field, kind = divmod(take_varint(), 8)
        if kind == NUMBER:
            yield field, take_varint()
        else:
            # Those of a fixed size can only be a later release's.
            size = take_varint() if kind == BYTES else {1: 8, 5: 4}[kind]
            at += size
            yield field, data[at - size : at]
