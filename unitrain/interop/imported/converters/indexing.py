"""Reading and writing elements at positions that tensors hold."""

import math
from collections.abc import Sequence
from typing import Any

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten, unsupported
from unitrain.interop.imported.converters.shapes import slice_
from unitrain.ops.elementwise import broadcast_shapes
from unitrain.ops.tensors import Operand, Tensor


@aten("embedding")
def embedding(
    weight: Tensor, ids: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    if scale_grad_by_freq:
        unsupported("an embedding with scale_grad_by_freq")
    return ops.embedding(ids, weight, None if padding_idx < 0 else padding_idx)


@aten("index.Tensor", "_unsafe_index.Tensor")
def index(x: Tensor, positions: Sequence[Tensor | None]) -> Tensor:
    return x[tuple(slice(None) if item is None else item for item in positions)]


@aten("index_select")
def index_select(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    return ops.take(x, positions.flatten(), axis)


def _cut_to(x: Tensor, shape: Sequence[int], but: int | None = None) -> Tensor:
    """PyTorch lets the positions be smaller than the other operands."""
    for axis, size in enumerate(shape):
        x = x if axis == but else slice_(x, axis, 0, size)
    return x


@aten("gather.default")
def gather(x: Tensor, axis: int, positions: Tensor, sparse_grad: bool = False) -> Tensor:
    return ops.take_along_axis(_cut_to(x, positions.shape, axis % x.ndim), positions, axis)


def _sums_at(x: Tensor, axis: int, positions: Tensor, values: Operand) -> Tensor:
    values = ops.tensor(values)
    values = values.astype("int32") if values.dtype == "bool" else values
    values = ops.broadcast_to(_cut_to(values, positions.shape[: values.ndim]), positions.shape)
    return ops.scatter_add(ops.zeros(x.shape, values.dtype), axis, positions, values)


@aten("scatter_add.default")
def scatter_add(x: Tensor, axis: int, positions: Tensor, values: Tensor) -> Tensor:
    return ops.scatter_add(x, axis, positions, _cut_to(values, positions.shape))


@aten("scatter.src", "scatter.value")
def scatter(x: Tensor, axis: int, positions: Tensor, values: Operand) -> Tensor:
    """Of several values for one position PyTorch takes any, so here they give their mean."""
    counts = _sums_at(x, axis, positions, ops.tensor(1, "int32"))
    if not isinstance(values, Tensor):
        return ops.where(counts > 0, values, x)
    sums, divisors = _sums_at(x, axis, positions, values), ops.maximum(counts, 1)
    return ops.where(counts > 0, sums / divisors if x.dtype == "float32" else sums // divisors, x)


@aten("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, axis: int, positions: Tensor, values: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if reduce not in ("sum", "mean"):
        unsupported(f"scatter_reduce with {reduce!r}")
    counts = _sums_at(x, axis, positions, ops.tensor(1, "int32"))
    sums = scatter_add(x if include_self else ops.where(counts > 0, 0, x), axis, positions, values)
    if reduce == "sum":
        return sums
    divisors = ops.maximum(counts + int(include_self), 1)
    return sums / divisors if x.dtype == "float32" else sums // divisors


@aten("index_put", "_unsafe_index_put")
def index_put(
    x: Tensor, positions: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    """This is what `x[positions] = values` becomes."""
    given = [item for item in positions if item is not None]
    if any(item.dtype == "bool" for item in given):
        return _masked_put(x, positions, values, accumulate)
    axes = [axis for axis, item in enumerate(positions) if item is not None]
    others = [axis for axis in range(x.ndim) if axis not in axes]
    picked = broadcast_shapes("index_put", *(item.shape for item in given))
    rest = [x.shape[axis] for axis in others]
    # Adjacent indexed axes stay in their place. Others come first, as they do below.
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    values = ops.broadcast_to(values, (*rest[:start], *picked, *rest[start:]))
    first = range(start, start + len(picked))
    values = values.permute([*first, *(a for a in range(values.ndim) if a not in first)])
    values = values.reshape(math.prod(picked), -1)

    rows: Any = 0
    for axis, item in zip(axes, given, strict=True):
        rows = rows * x.shape[axis] + ops.where(item < 0, item + x.shape[axis], item)
    rows = ops.broadcast_to(ops.broadcast_to(rows, picked).reshape(-1, 1), values.shape)
    moved = x.permute([*axes, *others])
    table = (scatter_add if accumulate else scatter)(
        moved.reshape(-1, values.shape[1]), 0, rows, values
    )
    return table.reshape(moved.shape).permute([[*axes, *others].index(a) for a in range(x.ndim)])


def _masked_put(
    x: Tensor, positions: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    *skipped, mask = positions
    if mask is None or any(item is not None for item in skipped):
        unsupported("indexing with a mask and other positions at once")
    later_axes = x.ndim - len(skipped) - mask.ndim
    # The rows of `values` would have to be counted out along the mask.
    if values.ndim > later_axes and math.prod(values.shape[: values.ndim - later_axes]) != 1:
        unsupported("assigning several rows through a boolean mask")
    mask = mask.reshape((*mask.shape, *[1] * later_axes))
    return ops.where(mask, x + values if accumulate else values, x)


@aten("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    mask = ops.broadcast_to(mask, x.shape)
    positions = ops.maximum(ops.cumsum(mask.flatten().astype("int64"), 0) - 1, 0)
    return ops.where(mask, ops.take(values.flatten(), positions).reshape(x.shape), x)


@aten("histc")
def histc(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if low == high:
        unsupported("histc without min and max")
    x = x.flatten().detach()
    places = ops.clip(ops.floor((x - low) * bins / (high - low)), 0, bins - 1).astype("int64")
    is_inside = (x >= low) & (x <= high)
    return ops.scatter_add(ops.zeros((bins,)), 0, places, is_inside.astype("float32"))


@aten("bucketize.Tensor")
def bucketize(x: Tensor, bounds: Tensor, out_int32: bool, right: bool) -> Tensor:
    return (bounds <= x.unsqueeze(-1) if right else bounds < x.unsqueeze(-1)).sum(-1)
