"""Tensors whose values are made only when needed, so that a model is never whole on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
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
    dtypes: tuple[str, ...]
    """Its element type there, followed by those that it has been cast to since."""

    def cast(self, dtype: DTypeLike) -> Provenance:
        name, dtypes = numpy_dtype(dtype).name, self.dtypes
        # Widening is exact, so it leaves no trace in what is cast from it.
        if dtypes[-2:] in (("bfloat16", "float32"), ("float16", "float32")):
            dtypes = dtypes[:-1]
        return self._replace(dtypes=dtypes if dtypes[-1] == name else (*dtypes, name))

    @property
    def fingerprint(self) -> str:
        """The same for the same values, wherever they are kept."""
        return " ".join([self.sha256, *self.dtypes])


class LazyTensor(NDArrayOperatorsMixin):
    """`np.asarray` calls `make` each time, and nothing is kept. Do not change what it returns.

    `astype` stays lazy. An array's other methods, indexing and arithmetic read it, and give arrays.
    """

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
        provenance = self.provenance and self.provenance.cast(target)
        return LazyTensor(self.shape, target, lambda: self._make().astype(target), provenance)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = self._make()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, LazyTensor) for x in options.get("out", ())):
            # So `x *= 2` gives the name a new array.
            del options["out"]
        arrays = (np.asarray(x) if isinstance(x, LazyTensor) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A LazyTensor has no attribute {name!r}.")
        return getattr(self._make(), name)

    def __getitem__(self, index: Any) -> Any:
        return self._make()[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self._make()

    def __len__(self) -> int:
        return self.shape[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> LazyTensor:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # An open file cannot travel to another process, so the values do.
        return np.asarray, (np.asarray(self),)

    def __repr__(self) -> str:
        return f"LazyTensor({self.dtype.name} {self.shape})"


def without_bfloat16(tensor: NDArray[Any]) -> NDArray[Any]:
    """Widen bfloat16 to float32. A `LazyTensor` stays lazy."""
    return tensor.astype(np.float32) if tensor.dtype == BFLOAT16 else tensor


def is_float(dtype: DTypeLike) -> bool:
    return numpy_dtype(dtype).kind == "f" or numpy_dtype(dtype) == BFLOAT16


def all_finite(tensor: Any) -> bool:
    """Check a chunk at a time, so that the check needs no memory to speak of."""
    if not is_float(tensor.dtype):
        return True
    chunks = _chunks(np.asarray(tensor))
    if numpy_dtype(tensor.dtype) != BFLOAT16:
        return all(np.isfinite(chunk).all() for chunk in chunks)
    # The isfinite of ml_dtypes is not vectorised.
    return all((x.view(np.uint16) & _BFLOAT16_EXPONENT).max() < _BFLOAT16_EXPONENT for x in chunks)


def has_nan(array: NDArray[Any]) -> bool:
    return not all_finite(array) and any(np.isnan(chunk).any() for chunk in _chunks(array))


def _chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    flat = array.reshape(-1)
    return (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
