"""MindSpore's checkpoint file, read and written without MindSpore. It is this protobuf message:

message Checkpoint { repeated Entry entries = 1; }
message Entry { string name = 1; Tensor tensor = 2; }
message Tensor { repeated int64 shape = 1; string type = 2; bytes content = 3; }
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from unitrain.errors import CheckpointError
from unitrain.models.formats.elements import decode_array
from unitrain.models.formats.renaming import State
from unitrain.ops.spec import Array

_VARINT, _BYTES = 0, 2
# `save_checkpoint(crc_check=True)` appends this mark and a checksum of ten bytes.
_CRC_MARK, _CRC_SIZE = b"crc_num", 10


def read_ckpt(path: Path) -> State:
    """Return the arrays in a file. Strings, which a checkpoint can also hold, are left out."""
    try:
        return _decode(_without_checksum(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise CheckpointError(
            f"{path} is not a whole MindSpore checkpoint: {error}.",
            "Copy it again, or save it with mindspore.save_checkpoint and no encryption. "
            "A PyTorch .ckpt has to be converted to safetensors.",
        ) from error


def encode_ckpt(state: Mapping[str, Array]) -> bytes:
    entries = []
    for name, array in state.items():
        shape = b"".join(_varint(1 << 3 | _VARINT) + _varint(size) for size in array.shape)
        tensor = shape + _field(2, b"Float32") + _field(3, array.astype("<f4").tobytes())
        entries.append(_field(1, _field(1, name.encode()) + _field(2, tensor)))
    return b"".join(entries)


def _without_checksum(content: bytes) -> memoryview:
    if not content[:-_CRC_SIZE].endswith(_CRC_MARK):
        return memoryview(content)
    message = memoryview(content)[: -_CRC_SIZE - len(_CRC_MARK)]
    if zlib.crc32(message) != int.from_bytes(content[-_CRC_SIZE:], "big"):
        raise ValueError("its checksum is wrong")
    return message


def _decode(message: memoryview) -> State:
    layouts: dict[str, tuple[str, list[int]]] = {}
    # A large tensor is cut into several entries of one name.
    pieces: dict[str, list[memoryview]] = defaultdict(list)
    for _, entry in _fields(message):
        name, tensor = _payloads(entry, 1, 2)
        element_type, content = _payloads(tensor, 2, 3)
        shape = [size for _, size in _fields(tensor) if isinstance(size, int)]
        layouts[str(name, "utf-8")] = str(element_type, "utf-8"), shape
        pieces[str(name, "utf-8")].append(content)
    return {
        # Older versions give a scalar the shape [0].
        name: decode_array(b"".join(pieces[name]), kind.lower(), [] if shape == [0] else shape)
        for name, (kind, shape) in layouts.items()
        if kind != "str"
    }


def _payloads(message: int | memoryview, *numbers: int) -> list[memoryview]:
    fields = _fields(message) if isinstance(message, memoryview) else ()
    found = {number: value for number, value in fields if isinstance(value, memoryview)}
    if not found.keys() >= set(numbers):
        raise ValueError("it has an entry that is not a named tensor")
    return [found[number] for number in numbers]


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    position = 0
    while position < len(message):
        key, position = _read_varint(message, position)
        value, position = _read_varint(message, position)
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


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("it ends too early, or is in another format")


def _varint(value: int) -> bytes:
    rest, low = divmod(value, 0x80)
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | _BYTES) + _varint(len(payload)) + payload
