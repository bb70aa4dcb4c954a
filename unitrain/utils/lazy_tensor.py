"""Tensors whose values are made only when needed, so that a model is never whole on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_BFLOAT16_EXPONENT = 0x7F80
_CHUNK = 2**20


def numpy_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """MindSpore gives the name bfloat16 to a type of its own, so NumPy must not look it up."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return BFLOAT16 if name == "bfloat16" else np.dtype(dtype)


class Provenance(NamedTuple):
    """Where a pretrained tensor can be read again, exactly."""

    source: str
    """An absolute path, or `hf://OWNER/NAME@COMMIT`."""
    name: str
    """The tensor's name there."""
    sha256: str
    """Of its bytes there."""
    casts: tuple[str, ...] = ()
    """The element types that it has been converted to since, in order."""

    def cast(self, dtype: DTypeLike) -> Provenance:
        return self._replace(casts=(*self.casts, numpy_dtype(dtype).name))


class LazyTensor:
    """`np.asarray` calls `make` each time, and nothing is kept. Do not change what it returns."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        make: Callable[[], NDArray[Any]],
        provenance: Provenance | None = None,
    ) -> None:
        self.shape = tuple(shape)
        self.dtype = numpy_dtype(dtype)
        self.provenance = provenance
        self._make = make

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def astype(self, dtype: DTypeLike) -> LazyTensor:
        target = numpy_dtype(dtype)
        if target == self.dtype:
            return self
        return _Cast(self, target)

    def tobytes(self) -> bytes:
        return np.asarray(self).tobytes()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = self._make()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __len__(self) -> int:
        return self.shape[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> LazyTensor:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # An open file cannot travel to another process, so the values do.
        return np.asarray, (np.asarray(self),)

    def __repr__(self) -> str:
        return f"LazyTensor({self.dtype.name} {self.shape})"


class _Cast(LazyTensor):
    def __init__(self, before: LazyTensor, dtype: np.dtype[Any]) -> None:
        provenance = before.provenance and before.provenance.cast(dtype)
        super().__init__(before.shape, dtype, lambda: np.asarray(before).astype(dtype), provenance)
        self._before = before

    def astype(self, dtype: DTypeLike) -> LazyTensor:
        # Widening to float32 is exact, so the next cast can start from the narrow values.
        if self.dtype == np.float32 and self._before.dtype in (BFLOAT16, np.float16):
            return self._before.astype(dtype)
        return super().astype(dtype)


def is_float(dtype: DTypeLike) -> bool:
    return numpy_dtype(dtype).kind == "f" or numpy_dtype(dtype) == BFLOAT16


def all_finite(tensor: Any) -> bool:
    """Check a chunk at a time, so that the check needs no memory to speak of."""
    if not is_float(tensor.dtype):
        return True
    flat = np.asarray(tensor).reshape(-1)
    chunks = (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
    if flat.dtype.name != "bfloat16":
        return all(np.isfinite(chunk).all() for chunk in chunks)
    # The isfinite of ml_dtypes is not vectorised.
    return all((x.view(np.uint16) & _BFLOAT16_EXPONENT).max() < _BFLOAT16_EXPONENT for x in chunks)
