"""PyTorch's methods of a tensor. Most call the function of their name in `unitrain.ops`."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from unitrain import ops
from unitrain.ops.free_sizes import FreeSize
from unitrain.ops.pytorch import refusals
from unitrain.ops.spec import DTYPES, DType, Shape

if TYPE_CHECKING:
    from unitrain.ops.ordering import ValuesAndIndices
    from unitrain.ops.tensors import Tensor


def shape_of(arguments: tuple[Any, ...]) -> Any:
    """Accept both `f(2, 3)` and `f((2, 3))`."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments


class _KnowsShape:
    sizes: Shape

    def __call__(self, dim: int | None = None) -> Any:
        return self.sizes if dim is None else self.sizes[dim]


class Count(_KnowsShape, int):
    """The number of a tensor's elements. Called, it is PyTorch's `size()` or `size(dim)`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class _FreeCount(_KnowsShape, FreeSize):
    pass


def count_of(shape: Shape) -> Count:
    total: Any = math.prod(shape)
    count = _FreeCount(total.terms) if isinstance(total, FreeSize) else Count(total)
    count.sizes = shape
    return cast(Count, count)


def _op(name: str) -> Callable[..., Any]:
    # The ops are looked up late, since they are defined after the tensor.
    def method(*args: Any, **kwargs: Any) -> Any:
        return getattr(ops, name)(*args, **kwargs)

    method.__name__, method.__doc__ = name, f"Call `ops.{name}` on this tensor."
    return method


def _to_tensor(names: str) -> list[Callable[..., Tensor]]:
    return [_op(name) for name in names.split()]


def _cast_to(dtype: DType) -> Callable[..., Tensor]:
    def method(self: Tensor) -> Tensor:
        return ops.cast(self, dtype)

    method.__doc__ = f"Convert to {dtype}."
    return method


class PyTorchMethods:
    """A base of `Tensor`, and of nothing else."""

    abs, neg, sign, square, reciprocal = _to_tensor("abs neg sign square reciprocal")
    exp, expm1, log, log1p, log2, log10 = _to_tensor("exp expm1 log log1p log2 log10")
    sqrt, rsqrt, sin, cos, atan, erf = _to_tensor("sqrt rsqrt sin cos atan erf")
    floor, ceil, round, clamp = _to_tensor("floor ceil round clamp")
    relu, sigmoid, tanh, softmax, log_softmax = _to_tensor("relu sigmoid tanh softmax log_softmax")
    add, sub, mul, div, pow, remainder = _to_tensor("add sub mul div pow remainder")
    matmul, mm, bmm, outer, tril, triu = _to_tensor("matmul mm bmm outer tril triu")
    eq, ne, lt, le, gt, ge, maximum, minimum = _to_tensor("eq ne lt le gt ge maximum minimum")
    logical_and, logical_or, logical_not = _to_tensor("logical_and logical_or logical_not")
    isnan, isinf, isfinite = _to_tensor("isnan isinf isfinite")
    amax, amin, argmin, logsumexp, norm, std = _to_tensor("amax amin argmin logsumexp norm std")
    argsort, cumsum, roll, gather, index_select = _to_tensor(
        "argsort cumsum roll gather index_select"
    )
    masked_fill, scatter, scatter_add, clone = _to_tensor("masked_fill scatter scatter_add clone")
    narrow, movedim, unflatten, broadcast_to = _to_tensor("narrow movedim unflatten broadcast_to")
    repeat_interleave, clip = _to_tensor("repeat_interleave clamp")
    sort: Callable[..., ValuesAndIndices] = _op("sort")
    topk: Callable[..., ValuesAndIndices] = _op("topk")
    chunk: Callable[..., list[Tensor]] = _op("chunk")
    split: Callable[..., list[Tensor]] = _op("split")
    unbind: Callable[..., list[Tensor]] = _op("unbind")

    @property
    def _x(self) -> Tensor:
        return cast("Tensor", self)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy would call a method of its function's name, and expect its own meaning of it."""
        if function.__name__ in vars(PyTorchMethods):
            args = [np.asarray(x) if isinstance(x, PyTorchMethods) else x for x in args]
        return function._implementation(*args, **kwargs)

    def dim(self) -> builtins.int:
        """Return the number of axes."""
        return self._x.ndim

    def numel(self) -> builtins.int:
        """Return the number of elements."""
        return math.prod(self._x.shape)

    def tolist(self) -> Any:
        """Return the values as nested lists."""
        return self._x.numpy().tolist()

    def contiguous(self) -> Tensor:
        """Return the tensor: it has no layout that model code can see."""
        return self._x

    def view(self, *shape: Any) -> Tensor:
        """The same as `reshape`."""
        return self._x.reshape(*shape)

    def view_as(self, other: Tensor) -> Tensor:
        """Reshape to the shape of `other`."""
        return self._x.reshape(other.shape)

    reshape_as = view_as

    def expand(self, *sizes: Any) -> Tensor:
        """Broadcast. A size of -1 stays as it is."""
        return ops.expand(self._x, shape_of(sizes))

    def expand_as(self, other: Tensor) -> Tensor:
        """Broadcast to the shape of `other`."""
        return ops.broadcast_to(self._x, other.shape)

    def repeat(self, *counts: Any) -> Tensor:
        """Repeat the whole tensor along each axis, as `ops.tile` does."""
        return ops.tile(self._x, shape_of(counts))

    tile = repeat

    def flip(self, *axes: Any, dims: Sequence[builtins.int] = ()) -> Tensor:
        """Reverse the order along each of the axes."""
        return ops.flip(self._x, dims or shape_of(axes))

    def t(self) -> Tensor:
        """Transpose a matrix."""
        return self._x.T

    @property
    def mT(self) -> Tensor:  # noqa: N802
        """The tensor with its last two axes swapped."""
        return self._x.transpose(-2, -1)

    def where(self, condition: Tensor, other: Any) -> Tensor:
        """Keep the elements where `condition` holds, and take `other` elsewhere."""
        return ops.where(condition, self._x, other)

    def clamp_min(self, min: Any) -> Tensor:
        """Raise the smaller elements to `min`."""
        return ops.clip(self._x, low=min)

    def clamp_max(self, max: Any) -> Tensor:
        """Lower the larger elements to `max`."""
        return ops.clip(self._x, high=max)

    def var(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return the variance. Unlike `ops.var(x, axis)`, it is unbiased by default."""
        return cast("Tensor", ops.var(self._x, *args, **{"correction": None, **kwargs}))

    def to(self, dtype: Any = None, **placement: Any) -> Tensor:
        """Convert to an element type, or to that of another tensor."""
        name = str(dtype.dtype if isinstance(dtype, PyTorchMethods) else dtype)  # type: ignore[attr-defined]
        name = name.removeprefix("torch.")
        if placement or name not in DTYPES:
            remedy = refusals.OF_TENSORS["half" if "float" in name and not placement else "cuda"]
            refusals.refuse(f"x.to({dtype or placement!r})", f"{remedy} The types are {DTYPES}.")
        return ops.cast(self._x, name)

    type = type_as = to

    def new_full(self, size: Any, fill_value: Any, dtype: DType | None = None) -> Tensor:
        """Make a constant, by default of this tensor's element type."""
        return ops.full(size, fill_value, dtype or self._x.dtype)

    def new_zeros(self, *size: Any, dtype: DType | None = None) -> Tensor:
        """Like `new_full`, with zeros."""
        return self.new_full(shape_of(size), 0, dtype)

    def new_ones(self, *size: Any, dtype: DType | None = None) -> Tensor:
        """Like `new_full`, with ones."""
        return self.new_full(shape_of(size), 1, dtype)

    def new_tensor(self, data: Any, dtype: DType | None = None) -> Tensor:
        """Like `ops.tensor`, by default in this tensor's element type."""
        return ops.tensor(data, dtype or self._x.dtype)

    float, long = _cast_to("float32"), _cast_to("int64")
    int, bool = _cast_to("int32"), _cast_to("bool")


refusals.refuse_attributes(PyTorchMethods, "tensor", refusals.OF_TENSORS)
