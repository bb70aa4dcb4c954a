"""The little of protobuf's encoding that events need.

Only MindSpore and MindInsight ship MindInsight's messages. The one cannot be imported beside
Paddle, and the other pins a protobuf that MindSpore refuses.
"""

import struct

_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5
_FLOAT_MAX = 3.4028234e38


def integer(number: int, value: int) -> bytes:
    return _varint(number << 3 | _VARINT) + _varint(value % 2**64)


def double(number: int, value: float) -> bytes:
    return _varint(number << 3 | _DOUBLE) + struct.pack("<d", value)


def single(number: int, value: float) -> bytes:
    value = value * float("inf") if abs(value) > _FLOAT_MAX else value
    return _varint(number << 3 | _FLOAT) + struct.pack("<f", value)


def text(number: int, value: str) -> bytes:
    return nested(number, value.encode(errors="backslashreplace"))


def nested(number: int, *fields: bytes) -> bytes:
    """A message of these fields; or bytes, or a packed array, which are written alike."""
    content = b"".join(fields)
    return _varint(number << 3 | _BYTES) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_varint(content: bytes) -> int:
    length = next(place for place, byte in enumerate(content) if byte < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(content[:length]))
