"""Reductions, running sums and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten
from unitrain.interop.imported.converters.shapes import slice_
from unitrain.ops.statistics import corrected_var, root
from unitrain.ops.tensors import Tensor

Axes = int | Sequence[int] | None


def _axes(x: Tensor, axes: Axes) -> list[int]:
    """No axes stand for all of them."""
    named = [axes] if isinstance(axes, int) else axes or range(x.ndim)
    return [axis % x.ndim for axis in named] if x.ndim else []


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes=None, keepdim=False: reduce(x, _axes(x, axes), keepdim)


aten("sum.default", "sum.dim_IntList")(_reduction(ops.sum))
aten("mean.default", "mean.dim")(_reduction(ops.mean))
aten("amax", "max.default")(_reduction(ops.max))
aten("amin", "min.default")(_reduction(ops.min))
aten("any.default", "any.dim", "any.dims")(_reduction(ops.any))
aten("all.default", "all.dim", "all.dims")(_reduction(ops.all))
aten("cumsum.default")(lambda x, axis: ops.cumsum(x, axis))
aten("sort.default", "sort.stable")(
    lambda x, dim, descending, stable=None: ops.sort(x, dim, descending)
)
aten("topk")(lambda x, k, axis, largest, is_sorted: ops.topk(x, k, axis, largest))


aten("argmax")(ops.argmax)
aten("argmin")(ops.argmin)


def _with_positions(find: Callable[..., Tensor]) -> Callable[..., Any]:
    """Of equal elements, only the first gets the gradient."""

    def converter(x: Tensor, axis: int, keepdim: bool) -> list[Tensor]:
        positions = find(x, axis, True)
        results = [ops.take_along_axis(x, positions, axis), positions]
        return results if keepdim else [result.squeeze(axis) for result in results]

    return converter


aten("max.dim")(_with_positions(ops.argmax))
aten("min.dim")(_with_positions(ops.argmin))


@aten("var.correction")
def var(x: Tensor, axes: Axes, correction: float | None, keepdim: bool) -> Tensor:
    return corrected_var(x, _axes(x, axes), keepdim, 1 if correction is None else correction)


@aten("var_mean.correction")
def var_mean(x: Tensor, axes: Axes, correction: float | None, keepdim: bool) -> list[Tensor]:
    return [var(x, axes, correction, keepdim), ops.mean(x, _axes(x, axes), keepdim)]


@aten("std.correction")
def std(x: Tensor, axes: Axes, correction: float | None, keepdim: bool) -> Tensor:
    return root(var(x, axes, correction, keepdim), 2)


@aten("linalg_vector_norm")
def vector_norm(x: Tensor, order: float, axes: Axes, keepdim: bool) -> Tensor:
    axes = _axes(x, axes)
    if math.isinf(order):
        return (ops.max if order > 0 else ops.min)(ops.abs(x), axes, keepdim)
    if order in (0, 1):
        return ops.sum(ops.abs(x) if order else x != 0, axes, keepdim)
    return root(ops.sum(x * x if order == 2 else ops.abs(x) ** order, axes, keepdim), order)


@aten("cdist")
def cdist(a: Tensor, b: Tensor, order: float, compute_mode: int | None) -> Tensor:
    return vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1, False)


@aten("prod.default", "prod.dim_int")
def prod(x: Tensor, axis: int | None = None, keepdim: bool = False) -> Tensor:
    """Multiply the two halves until one element is left."""
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    while half := int(x.shape[axis]) // 2:
        odd = [slice_(x, axis, -1, None)] if x.shape[axis] % 2 else []
        x = ops.concat([slice_(x, axis, 0, half) * slice_(x, axis, half, 2 * half), *odd], axis)
    return x if keepdim else x.squeeze(axis)


@aten("cumprod.default")
def cumprod(x: Tensor, axis: int) -> Tensor:
    """Each round doubles the number of factors that an element holds."""
    reach = 1
    while reach < int(x.shape[axis]):
        later = slice_(x, axis, reach, None) * slice_(x, axis, 0, -reach)
        x, reach = ops.concat([slice_(x, axis, 0, reach), later], axis), 2 * reach
    return x
