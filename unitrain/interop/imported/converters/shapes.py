"""Making tensors, and moving their elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.spec import DType
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer

# What PyTorch writes for the open end of a slice is 2**63 - 1.
_OPEN_END = 2**62

aten("view.default", "_unsafe_view")(ops.reshape)
aten("permute")(ops.permute)
aten("unsqueeze")(ops.unsqueeze)
aten("detach")(ops.detach)
aten("cat")(ops.concat)
aten("stack")(ops.stack)
aten("flip")(ops.flip)
aten("roll")(ops.roll)
aten("repeat")(ops.tile)
aten("eye")(ops.eye)
aten("linspace.default")(ops.linspace)


@aten("clone", "alias", "_to_copy", "lift_fresh_copy")
def clone(x: Tensor) -> Tensor:
    """Only a buffer can change while the model runs."""
    return ops.copy(x) if isinstance(x, Buffer) else x


@aten("copy")
def copy(x: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    return ops.broadcast_to(clone(source), x.shape)


@aten("full")
def full(shape: Sequence[int], value: Any, *, dtype: DType) -> Tensor:
    return ops.broadcast_to(ops.tensor(value, dtype), shape)


aten("full_like")(lambda x, value, *, dtype: full(x.shape, value, dtype=dtype))
aten("scalar_tensor")(lambda value, *, dtype: ops.tensor(value, dtype))
aten("empty.memory_format", "empty_strided", "empty_permuted")(
    lambda shape, *layout, dtype: full(shape, 0, dtype=dtype)
)


@aten("arange")
def arange(*bounds: Any, dtype: DType) -> Tensor:
    if any(map(is_symbolic, bounds)):
        return ops.arange(*bounds)
    return ops.tensor(np.arange(*bounds), dtype)


@aten("expand")
def expand(x: Tensor, shape: Sequence[int], implicit: bool = False) -> Tensor:
    old = (1,) * (len(shape) - x.ndim) + x.shape
    return ops.broadcast_to(x, [a if b == -1 else b for a, b in zip(old, shape, strict=True)])


@aten("squeeze")
def squeeze(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    named = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    dropped = {axis % max(x.ndim, 1) for axis in named}
    return x.reshape([n for axis, n in enumerate(x.shape) if axis not in dropped or n != 1])


def along(x: Tensor, axis: int, item: Any) -> Tensor:
    """Index one axis."""
    return x[(*[slice(None)] * (axis % x.ndim), item)]


def _bounds(size: int, start: Any, stop: Any, step: int) -> slice:
    is_open = stop is None or stop == size or (not is_symbolic(stop) and stop >= _OPEN_END)
    return slice(
        None if start == 0 else start, None if is_open else stop, step if step > 1 else None
    )


@aten("slice.Tensor")
def slice_(x: Tensor, axis: int, start: Any, stop: Any, step: int = 1) -> Tensor:
    return along(x, axis, _bounds(x.shape[axis], start, stop, step))


@aten("select.int")
def select(x: Tensor, axis: int, position: Any) -> Tensor:
    # `length - 1` counts from the end, which holds for any length.
    return along(x, axis, int(position - x.shape[axis]) if is_symbolic(position) else position)


@aten("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor | None]:
    """An empty piece is never read."""
    pieces, start = [], 0
    for size in sizes:
        pieces.append(None if size == 0 else slice_(x, axis, start, start + size))
        start += size
    return pieces


@aten("slice_scatter")
def slice_scatter(x: Tensor, new: Tensor, axis: int, start: Any, stop: Any, step: int) -> Tensor:
    """This is what `x[start:stop:step] = new` becomes."""
    size, axis = x.shape[axis], axis % x.ndim
    if new.shape[axis] == size:
        return new
    bounds = _bounds(size, start, stop, step)
    if step > 1:
        sources = np.arange(size)
        sources[bounds] = size + np.arange(new.shape[axis])
        return ops.take(ops.concat([x, new], axis), sources, axis)
    first = 0 if bounds.start is None else start if start > 0 else max(start + size, 0)
    last = first + new.shape[axis]
    before = [] if first == 0 else [slice_(x, axis, 0, first)]
    after = [] if last == size else [slice_(x, axis, last, None)]
    return ops.concat([*before, new, *after], axis)


@aten("select_scatter")
def select_scatter(x: Tensor, new: Tensor, axis: int, position: int) -> Tensor:
    return slice_scatter(x, new.unsqueeze(axis), axis, position, position + 1 or None, 1)


def _pairs(widths: Sequence[int]) -> list[tuple[int, int]]:
    """PyTorch lists the last axis first."""
    return list(zip(widths[::2], widths[1::2], strict=True))[::-1]


@aten("constant_pad_nd")
def constant_pad(x: Tensor, widths: Sequence[int], value: float) -> Tensor:
    """A negative width cuts."""
    for axis, pair in enumerate(_pairs(widths), start=x.ndim - len(widths) // 2):
        before, after = pair
        x = slice_(x, axis, max(-before, 0), after if after < 0 else None)
        borders = [
            [ops.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value, x.dtype)] if n > 0 else []
            for n in pair
        ]
        x = ops.concat([*borders[0], x, *borders[1]], axis)
    return x


aten(*(f"reflection_pad{rank}d" for rank in "123"))(
    lambda x, widths: ops.pad(x, _pairs(widths), mode="reflect")
)
aten(*(f"replication_pad{rank}d" for rank in "123"))(
    lambda x, widths: ops.pad(x, _pairs(widths), mode="replicate")
)


@aten("unfold")
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    starts = np.arange(0, int(x.shape[axis]) - size + 1, step)
    windows = ops.take(x, starts[:, None] + np.arange(size), axis)
    return windows.permute([*(a for a in range(windows.ndim) if a != axis + 1), axis + 1])


@aten("diagonal.default")
def diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    first, second = first % x.ndim, second % x.ndim
    x = x.permute([*(a for a in range(x.ndim) if a not in (first, second)), first, second])
    rows, columns = map(int, x.shape[-2:])
    places = np.arange(rows * columns).reshape(rows, columns).diagonal(offset)
    return ops.take(ops.flatten(x, -2), places, -1)


@aten("as_strided")
def as_strided(x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: Any) -> Tensor:
    """It reads `x` in row-major order. The import's check finds a model that needs another."""
    if math.prod(shape) == math.prod(x.shape) and not offset:
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)):
            return x.reshape(shape)
    places = np.tensordot(list(map(int, strides)), np.indices(list(map(int, shape))), 1)
    return ops.take(x.flatten(), places + (offset or 0))
