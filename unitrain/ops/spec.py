"""What is known of a tensor without computing it: its shape and its element type."""

from __future__ import annotations

import functools
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unitrain.errors import ModelError
from unitrain.utils.lazy_tensor import is_float

Array = NDArray[Any]
"""A NumPy array of any element type."""
DType = Literal["bool", "int32", "int64", "float32", "bfloat16"]
"""An element type. Only a variable can be bfloat16, and ops read it as float32."""
Shape = tuple[int, ...]

# In order of promotion: an op on two types computes in the later one.
DTYPES: tuple[DType, ...] = ("bool", "int32", "int64", "float32")


@functools.cache
def dtype_name(dtype: np.dtype[Any]) -> DType:
    """NumPy spells the name out anew each time, which takes as long as a small op."""
    return cast(DType, dtype.name)


class Spec(NamedTuple):
    """The shape and the element type of a tensor."""

    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> Spec:
        """Return the spec of a NumPy array."""
        return cls(array.shape, dtype_name(array.dtype))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def widened(self) -> Spec:
        """This spec as ops read it: bfloat16 becomes float32."""
        return Spec(self.shape, "float32") if self.dtype == "bfloat16" else self

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


def as_array(data: ArrayLike) -> Array:
    """Return `data` in the nearest element type that every backend has."""
    array = np.asarray(data)
    if (dtype := _nearest(array.dtype)) is None:
        raise ModelError(
            f"A tensor cannot be made of {type(data).__name__} with elements of {array.dtype}.",
            "Pass numbers or booleans, in a NumPy array or in lists of equal length.",
        )
    return np.asarray(array, dtype=dtype, order="C")


@functools.cache
def _nearest(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    if dtype.kind in "iu":
        return np.dtype("int32" if np.can_cast(dtype, np.int32) else "int64")
    if is_float(dtype):
        return np.dtype("float32")
    return dtype if dtype.kind == "b" else None
