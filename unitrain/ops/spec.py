"""What is known of a tensor without computing it: its shape and its element type."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unitrain.errors import ModelError

Array = NDArray[Any]
DType = Literal["bool", "int32", "int64", "float32"]
Shape = tuple[int, ...]

# In order of promotion: an op on two types computes in the later one.
DTYPES: tuple[DType, ...] = ("bool", "int32", "int64", "float32")


class FixedBatchError(ModelError):
    """The model uses its batch size in a way that holds for one size only."""


@dataclass(frozen=True)
class BatchSize:
    """A multiple of the batch size `N`, which stands in shapes while a graph is traced for export.

    It follows the arithmetic of reshaping and joining. Any other use raises `FixedBatchError`.
    """

    factor: int = 1

    def __repr__(self) -> str:
        return "N" if self.factor == 1 else f"{self.factor}N"

    def __mul__(self, other: object) -> BatchSize:
        if not isinstance(other, int) or other < 1:
            self._refuse()
        return BatchSize(self.factor * other)

    def __add__(self, other: object) -> BatchSize:
        if isinstance(other, BatchSize):
            return BatchSize(self.factor + other.factor)
        return self if other == 0 else self._refuse()

    def __floordiv__(self, other: object) -> BatchSize | int:
        divisor = other.factor if isinstance(other, BatchSize) else other
        if not isinstance(divisor, int) or self.factor % divisor:
            self._refuse()
        quotient = self.factor // divisor
        return quotient if isinstance(other, BatchSize) else BatchSize(quotient)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        from unitrain.ops.interpreter import model_error

        raise model_error(
            "the model computes with its batch size.",
            "For any batch, use its size only in shapes.",
            FixedBatchError,
        )

    __rmul__, __radd__ = __mul__, __add__
    __index__ = __int__ = __float__ = __array__ = __neg__ = __pow__ = _refuse
    __sub__ = __rsub__ = __mod__ = __truediv__ = __rtruediv__ = __rfloordiv__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


# Typed as an int because model code, for which shapes are ints, is meant not to notice.
ANY_BATCH = cast(int, BatchSize())


def is_symbolic(size: object) -> bool:
    return isinstance(size, BatchSize)


@functools.cache
def dtype_name(dtype: np.dtype[Any]) -> DType:
    """NumPy spells the name out anew each time, which takes as long as a small op."""
    return cast(DType, dtype.name)


class Spec(NamedTuple):
    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> Spec:
        return cls(array.shape, dtype_name(array.dtype))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


def as_array(data: ArrayLike) -> Array:
    """Return `data` in the nearest element type that every backend has."""
    array = np.asarray(data)
    if array.dtype.kind == "f":
        dtype: DType = "float32"
    elif array.dtype.kind in "iu":
        dtype = "int32" if np.can_cast(array.dtype, np.int32) else "int64"
    elif array.dtype.kind == "b":
        dtype = "bool"
    else:
        raise ModelError(
            f"A tensor cannot be made of {type(data).__name__} with elements of {array.dtype}.",
            "Pass numbers or booleans, in a NumPy array or in lists of equal length.",
        )
    return np.asarray(array, dtype=dtype, order="C")
