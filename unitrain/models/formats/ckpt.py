"""MindSpore's checkpoint file, read and written without MindSpore. It is this protobuf message:

message Checkpoint { repeated Entry entries = 1; }
message Entry { string name = 1; Tensor tensor = 2; }
message Tensor { repeated int64 shape = 1; string type = 2; bytes content = 3; }
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from unitrain.errors import CheckpointError
from unitrain.models.formats.renaming import State
from unitrain.ops.spec import Array
from unitrain.utils.protobuf import integer, nested, read_fields, text

# `save_checkpoint(crc_check=True)` appends this mark and a checksum of ten bytes.
_CRC_MARK, _CRC_SIZE = b"crc_num", 10
_TYPES: dict[str, Any] = {
    **{name: name for name in ("bool", "float16", "float32", "float64")},
    **{f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "bfloat16": ml_dtypes.bfloat16,
}


def read_ckpt(path: Path) -> State:
    """Return the arrays in a file. Strings, which a checkpoint can also hold, are left out."""
    try:
        return _decode(_without_checksum(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise CheckpointError(
            f"{path} is not a whole MindSpore checkpoint: {error}.",
            "Copy it again, or save it with mindspore.save_checkpoint and no encryption.",
        ) from error


def encode_ckpt(state: Mapping[str, Array]) -> bytes:
    entries = []
    for name, array in state.items():
        shape = b"".join(integer(1, size) for size in array.shape)
        tensor = nested(2, shape, text(2, "Float32"), nested(3, array.astype("<f4").tobytes()))
        entries.append(nested(1, text(1, name), tensor))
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
    for _, entry in read_fields(message):
        name, tensor = _payloads(entry, 1, 2)
        element_type, content = _payloads(tensor, 2, 3)
        shape = [size for _, size in read_fields(tensor) if isinstance(size, int)]
        layouts[str(name, "utf-8")] = str(element_type, "utf-8"), shape
        pieces[str(name, "utf-8")].append(content)
    return {
        # Older versions give a scalar the shape [0].
        name: _array(b"".join(pieces[name]), kind.lower(), [] if shape == [0] else shape)
        for name, (kind, shape) in layouts.items()
        if kind != "str"
    }


def _array(content: bytes, kind: str, shape: list[int]) -> Array:
    if kind not in _TYPES:
        raise ValueError(f"it has a tensor of type {kind[:20]!r}")
    return np.frombuffer(content, _TYPES[kind]).reshape(shape)


def _payloads(message: int | memoryview, *numbers: int) -> list[memoryview]:
    fields = read_fields(message) if isinstance(message, memoryview) else ()
    found = {number: value for number, value in fields if isinstance(value, memoryview)}
    if not found.keys() >= set(numbers):
        raise ValueError("it has an entry that is not a named tensor")
    return [found[number] for number in numbers]
