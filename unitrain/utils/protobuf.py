"""The little of protobuf's encoding that event files and MindSpore's checkpoints need.

Only MindSpore and MindInsight ship those messages' classes. The one cannot be imported beside
Paddle, and the other pins a protobuf that MindSpore refuses.
"""

import struct
from collections.abc import Iterator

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


def read_fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    position = 0
    while position < len(message):
        key, position = read_varint(message, position)
        value, position = read_varint(message, position)
        number, wire_type = divmod(key, 8)
        if wire_type not in (_VARINT, _BYTES):
            raise ValueError("it is in another format")
        if wire_type == _VARINT:
            yield number, value
        elif position + value > len(message):
            raise ValueError("it ends too early")
        else:
            yield number, message[position : position + value]
            position += value


def read_varint(message: bytes | memoryview, position: int = 0) -> tuple[int, int]:
    """Return the number, and the position after it."""
    value = 0
    for index, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("it ends too early, or is in another format")
