"""Sorting, running totals, and other changes to the order along an axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unitrain.ops.creation import arange, cast
from unitrain.ops.elementwise import where
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.indexing import take_along_inside, take_inside
from unitrain.ops.interpreter import shape_error
from unitrain.ops.primitive import normalize_axis, primitive
from unitrain.ops.shapes import concat, flatten, transpose
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Axes, Tensor


class ValuesAndIndices(NamedTuple):
    """Chosen elements, and their positions along the axis."""

    values: Tensor
    indices: Tensor


@primitive("argsort")
def _argsort(x: Spec) -> Spec:
    """Stable and ascending, along the last axis. No element is NaN."""
    return Spec(x.shape, "int64")


@primitive("cumsum")
def _cumsum(x: Spec, *, axis: int) -> Spec:
    return x


def cumsum(x: Tensor, axis: int) -> Tensor:
    """Return the running totals. Integers and booleans give int64."""
    x = x if x.dtype == "float32" else cast(x, "int64")
    return _cumsum(x, axis=normalize_axis(axis, x.ndim))


def argsort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """Return the positions that sort `x`, as int64.

    Equal elements keep their order. NaN counts as infinity.
    """
    if x.dtype == "float32":
        # A sort that compares NaN gives an order that depends on the kernel.
        keys = where(x <= np.inf, x, np.inf).detach()
        keys = -keys if descending else keys
    else:
        keys = cast(x, "int32") if x.dtype == "bool" else x
        keys = -1 - keys if descending else keys
    return transpose(_argsort(transpose(keys, axis, -1)), axis, -1)


def sort(x: Tensor, axis: int = -1, descending: bool = False) -> ValuesAndIndices:
    """Return the sorted elements, and their positions as `argsort` gives them."""
    order = argsort(x, axis, descending)
    return ValuesAndIndices(take_along_inside(x, order, axis), order)


def topk(x: Tensor, k: int, axis: int = -1, largest: bool = True) -> ValuesAndIndices:
    """Return the `k` largest or smallest elements in order. Of equal ones, the earlier wins."""
    axis = normalize_axis(axis, x.ndim)
    if not 1 <= k <= x.shape[axis]:
        raise shape_error(
            f"topk got k={k} for axis {axis} of shape {x.shape}.",
            f"Use a k from 1 to {x.shape[axis]}.",
        )
    order = argsort(x, axis, largest)[(*[slice(None)] * axis, slice(k))]
    return ValuesAndIndices(take_along_inside(x, order, axis), order)


def flip(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """Reverse the order along each of `axes`."""
    named = [normalize_axis(axis, x.ndim) for axis in _listed(axes)]
    if len(set(named)) < len(named):
        raise shape_error(f"flip got the axes {axes}.", "Name each axis once.")
    for axis in named:
        size = x.shape[axis]
        backwards = -1 - arange(size) + size if is_symbolic(size) else arange(size - 1, -1, -1)
        x = take_inside(x, backwards, axis)
    return x


def roll(x: Tensor, shifts: int | Sequence[int], axes: Axes = None) -> Tensor:
    """Move elements towards the end of each axis, and wrap around. With no axis, `x` is flat."""
    if axes is None or not _listed(axes):
        return roll(flatten(x), shifts, 0).reshape(x.shape)
    if len(_listed(shifts)) != len(_listed(axes)):
        raise shape_error(
            f"roll got the shifts {shifts} for the axes {axes}.", "Give one shift for each axis."
        )
    for shift, named in zip(_listed(shifts), _listed(axes), strict=True):
        axis = normalize_axis(named, x.ndim)
        size, earlier = x.shape[axis], [slice(None)] * axis
        if is_symbolic(size):
            x = take_inside(x, (arange(size) - shift) % size, axis)
        elif cut := -shift % size:
            x = concat([x[(*earlier, slice(cut, None))], x[(*earlier, slice(cut))]], axis)
    return x


def _listed(values: int | Sequence[int]) -> list[int]:
    return list(values) if isinstance(values, Sequence) else [values]
