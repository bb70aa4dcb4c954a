"""Safetensors files, read and written one tensor at a time.

The library checks a file's structure. Its own reader maps the whole file and its writer needs
every array at once, so the bytes are moved here.
"""

from __future__ import annotations

import functools
import hashlib
import io
import json
import math
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import safetensors
from numpy.typing import NDArray

from unitrain.errors import CheckpointError
from unitrain.utils.files import open_atomically
from unitrain.utils.lazy_tensor import BFLOAT16, LazyTensor, numpy_dtype

CHECKSUM = "sha256"
_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BF16": BFLOAT16,
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class TensorLike(Protocol):
    """An array, a `Variable`, a `LazyTensor`, or whatever else `np.asarray` takes."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...

    def __array__(self) -> NDArray[Any]: ...


class TensorFile:
    """The file stays open while any of its tensors lives, so it may be deleted or replaced.

    Raises:
        OSError: If it cannot be opened.
        ValueError: If it is no whole safetensors file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        try:
            with safetensors.safe_open(path, "numpy"):
                pass
        except safetensors.SafetensorError as error:
            raise ValueError(str(error)) from error
        length = int.from_bytes(os.pread(self._descriptor, _LENGTH_BYTES, 0), "little")
        self._entries = json.loads(os.pread(self._descriptor, length, _LENGTH_BYTES))
        self._start = _LENGTH_BYTES + length
        self.metadata: dict[str, str] = self._entries.pop(_METADATA, None) or {}

    def tensors(self) -> dict[str, LazyTensor]:
        return {
            name: LazyTensor(
                entry["shape"], _dtype(name, entry), functools.partial(self._read, name)
            )
            for name, entry in sorted(self._entries.items())
        }

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(tensor) for name, tensor in self.tensors().items()}

    def _read(self, name: str) -> NDArray[Any]:
        entry = self._entries[name]
        array = np.empty(entry["shape"], _dtype(name, entry))
        rest, offset = bytes_of(array), self._start + entry["data_offsets"][0]
        try:
            # One call reads at most 2 GiB.
            while len(rest) and (count := os.preadv(self._descriptor, [rest], offset)):
                rest, offset = rest[count:], offset + count
            has_changed = len(rest) or self._current_stamp() != self._stamp
        except OSError as error:
            raise CheckpointError(
                f"{self.path} cannot be read: {error.strerror}.", "Check its disk, and try again."
            ) from error
        if has_changed:
            raise CheckpointError(
                f"{self.path} has changed since it was opened.",
                "Run the command again, and leave the file as it is meanwhile.",
            )
        return array

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def read_metadata(path: str | Path) -> dict[str, str]:
    """Return the header's metadata. A path that is no whole safetensors file has none."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return {}


def write_tensors(
    path: Path,
    tensors: Mapping[str, TensorLike],
    metadata: Mapping[str, str] | None = None,
    checksum_from: str | None = None,
) -> None:
    """Write a file atomically. Each tensor's array is asked for once, and dropped before the next.

    Args:
        checksum_from: Adds `checksum(checksum_from, tensors)` to the metadata, as `sha256`.
    """
    with open_atomically(path) as file:
        _write(file, tensors, metadata or {}, checksum_from)


def checksum(text: str, tensors: Mapping[str, TensorLike]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        _add_to(digest, name, np.asarray(tensors[name]))
    return digest.hexdigest()


def encode_tensors(tensors: Mapping[str, TensorLike]) -> bytes:
    file = io.BytesIO()
    _write(file, tensors, {}, None)
    return file.getvalue()


def decode_tensors(content: bytes) -> dict[str, NDArray[Any]]:
    return {
        name: np.frombuffer(entry["data"], _dtype(name, entry)).reshape(entry["shape"])
        for name, entry in sorted(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
    }


def bytes_of(array: NDArray[Any]) -> memoryview:
    """Return the elements in C order, with no copy if they are in it already."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _dtype(name: str, entry: Mapping[str, Any]) -> np.dtype[Any]:
    if entry["dtype"] not in _DTYPES:
        raise ValueError(f"{name} has elements of {entry['dtype']}, which unitrain does not read")
    return _DTYPES[entry["dtype"]]


def _add_to(digest: Any, name: str, array: NDArray[Any]) -> None:
    digest.update(f"{name} {array.dtype} {array.shape}".encode())
    digest.update(bytes_of(array))


def _write(
    file: BinaryIO,
    tensors: Mapping[str, TensorLike],
    metadata: Mapping[str, str],
    checksum_from: str | None,
) -> None:
    entries, digest = _layout(tensors), hashlib.sha256((checksum_from or "").encode())

    def header() -> bytes:
        notes = {**metadata, **({} if checksum_from is None else {CHECKSUM: digest.hexdigest()})}
        text = json.dumps({_METADATA: notes, **entries} if notes else entries).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)
        return len(text).to_bytes(_LENGTH_BYTES, "little") + text

    start = file.write(header())
    for name, entry in sorted(entries.items()):
        array = np.asarray(tensors[name])
        if (list(array.shape), numpy_dtype(array.dtype)) != (entry["shape"], _dtype(name, entry)):
            raise ValueError(f"{name} came as {array.dtype} {array.shape}, not as announced.")
        file.seek(start + entry["data_offsets"][0])
        file.write(bytes_of(array))
        if checksum_from is not None:
            _add_to(digest, name, array)
        del array
    if checksum_from is not None:
        file.seek(0)
        file.write(header())


def _layout(tensors: Mapping[str, TensorLike]) -> dict[str, dict[str, Any]]:
    """Wider types come first, so that every tensor is aligned for readers that map the file."""
    dtypes = {name: numpy_dtype(tensor.dtype) for name, tensor in tensors.items()}
    entries, end = {}, 0
    for name in sorted(tensors, key=lambda name: (-dtypes[name].itemsize, name)):
        shape = [int(size) for size in tensors[name].shape]
        start, end = end, end + math.prod(shape) * dtypes[name].itemsize
        entries[name] = {
            "dtype": _CODES[dtypes[name]],
            "shape": shape,
            "data_offsets": [start, end],
        }
    return entries
