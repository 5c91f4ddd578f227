"""The little of protobuf's encoding that trees need, so that the SDK pins no version of that library."""

from __future__ import annotations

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
