"""The reverse of picking: putting elements at given positions of a new tensor."""

from typing import Any

import numpy as np

from unitrain.ops.creation import cast, tensor
from unitrain.ops.elementwise import promote, where
from unitrain.ops.indexing import resolve_positions
from unitrain.ops.interpreter import shape_error
from unitrain.ops.padding import pad
from unitrain.ops.primitive import normalize_axis, primitive
from unitrain.ops.shapes import broadcast_to, transpose
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Operand, Tensor


@primitive("scatter_add")
def _scatter_add(x: Spec, positions: Spec, source: Spec) -> Spec:
    """Along the rows of matrices. The positions are int64, and lie inside a row."""
    return x


def scatter_add(x: Tensor, axis: int, index: Any, source: Operand) -> Tensor:
    """Return `x` with each element of `source` added at the position along `axis` in `index`.

    Negative positions count from the end. One outside the axis is an error in a list or an array.
    In a tensor it goes to the nearest end, where it adds NaN to floats.
    """
    axis = normalize_axis(axis, x.ndim)
    positions, inside = resolve_positions(index, x.shape[axis])
    total, added = promote(x, source, at_least="int32")
    added = added if added.ndim else broadcast_to(added, positions.shape)
    _require_fit(x, axis, positions, added)
    pairs = zip(positions.shape, added.shape, strict=True)
    added = added[tuple(slice(None if used == given else used) for used, given in pairs)]
    if inside is not None and added.dtype == "float32":
        added = added * where(inside, 1.0, np.nan)
    sizes = enumerate(zip(x.shape, positions.shape, strict=True))
    missing = [(0, 0 if a == axis or whole == part else whole - part) for a, (whole, part) in sizes]
    turned = [transpose(t, axis, -1) for t in (total, pad(positions, missing), pad(added, missing))]
    rows = _scatter_add(*(t.reshape(-1, t.shape[-1]) for t in turned))
    return cast(transpose(rows.reshape(turned[0].shape), axis, -1), x.dtype)


def scatter(x: Tensor, axis: int, index: Any, source: Operand) -> Tensor:
    """Like `scatter_add`, but replace the elements. Name a position once, or with equal values."""
    blank = broadcast_to(tensor(0, "int32"), x.shape)
    hits = scatter_add(blank, axis, index, 1)
    count = where(hits == 0, 1, hits)
    if x.dtype == "float32":
        placed = scatter_add(cast(blank, "float32"), axis, index, source) / count
    else:
        placed = scatter_add(cast(blank, "int64"), axis, index, source) // count
    return where(hits == 0, x, cast(placed, x.dtype))


def _require_fit(x: Tensor, axis: int, positions: Tensor, source: Tensor) -> None:
    if x.ndim == positions.ndim == source.ndim:
        sizes = enumerate(zip(x.shape, positions.shape, source.shape, strict=True))
        if all(
            _within(n, given) and (a == axis or _within(n, size)) for a, (size, n, given) in sizes
        ):
            return
    raise shape_error(
        f"scatter got an index of shape {positions.shape} and a source of shape {source.shape} "
        f"for shape {x.shape}.",
        f"Give both the input's shape, with any size on axis {axis}.",
    )


def _within(size: int, limit: int) -> bool:
    # Batch sizes can be found equal, but not be ordered.
    return size == limit or size < limit
