"""Picking elements: by tensors of positions, and with NumPy's `x[...]` notation."""

import operator
from typing import Any, NamedTuple

import numpy as np

from unitrain.ops.creation import arange, cast, size_tensor, tensor
from unitrain.ops.elementwise import clip, maximum, minimum, where
from unitrain.ops.free_sizes import is_symbolic, smaller
from unitrain.ops.interpreter import shape_error
from unitrain.ops.primitive import composite, normalize_axis, optional, primitive
from unitrain.ops.shapes import flatten, permute, squeeze, strided_slice, unsqueeze
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor


@primitive("take")
def _take(x: Spec, positions: Spec, *, axis: int) -> Spec:
    return Spec((*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]), x.dtype)


@composite(
    "bfloat16_take",
    lambda x, positions, *, axis: _take.rule(x.widened, positions, axis=axis),
    bfloat16_operand=0,
)
def _bfloat16_take(x: Tensor, positions: Tensor, *, axis: int) -> Tensor:
    """A backend casts only what it has taken."""
    return _take(x, positions, axis=axis)


@optional("add_rows")
def add_rows(x: Spec, positions: Spec, rows: Spec) -> Spec:
    """Add each of `rows` to the row of `x` at its position. Several may name one row."""
    return x


@primitive("take_along_axis")
def _take_along_axis(x: Spec, positions: Spec, *, axis: int) -> Spec:
    others = [spec.shape[:axis] + spec.shape[axis + 1 :] for spec in (x, positions)]
    if x.ndim != positions.ndim or others[0] != others[1]:
        raise shape_error(
            f"take_along_axis got positions of shape {positions.shape} for shape {x.shape}.",
            f"The sizes of all axes but {axis} must be equal.",
        )
    return Spec(positions.shape, x.dtype)


class Positions(NamedTuple):
    safe: Tensor
    """As int64, counted from the start, and moved inside the axis."""
    inside: Tensor | None
    """Which ones were inside it. None if the host could check them all."""


def resolve_positions(positions: Any, size: int) -> Positions:
    known = None if isinstance(positions, Tensor) else np.asarray(positions)
    if known is not None and not known.size:
        raise shape_error("there are no positions.", "Tensors cannot be empty: pick at least one.")
    kind = np.dtype(positions.dtype if known is None else known.dtype).kind
    if kind not in "iu":
        raise shape_error(
            f"positions must be integers, not {'booleans' if kind == 'b' else 'floats'}.",
            "A mask would make the shape depend on the values: use ops.where(mask, x, 0).",
        )
    if known is not None:
        for position in (known.min(), known.max()):
            _check_position(int(position), size)
        if is_symbolic(size):
            return Positions(tensor(known, "int64") + tensor(known < 0, "int64") * size, None)
        return Positions(tensor(known.astype(np.int64) % size), None)
    end: Any = size_tensor(size=size) if is_symbolic(size) else size
    # A device cannot raise an error, and some kernels would read whatever lies there.
    counted = cast(where(positions < 0, positions + end, positions), "int64")
    safe = clip(counted, 0, end - 1)
    return Positions(safe, safe == counted)


def _spoil_outside(picked: Tensor, inside: Tensor | None, later_axes: int = 0) -> Tensor:
    if inside is None or picked.dtype != "float32":
        return picked
    return picked * where(inside, 1.0, np.nan).reshape((*inside.shape, *[1] * later_axes))


def _check_position(position: int, size: int) -> None:
    if not -size <= position < size:
        raise shape_error(
            f"position {position} is outside an axis of size {size}.",
            f"Use one from {-size} to {size - 1}.",
        )


def _take_resolved(x: Tensor, positions: Positions, axis: int) -> Tensor:
    op = _bfloat16_take if x.spec.dtype == "bfloat16" else _take
    picked = op(x, flatten(positions.safe), axis=axis)
    picked = picked.reshape((*x.shape[:axis], *positions.safe.shape, *x.shape[axis + 1 :]))
    return _spoil_outside(picked, positions.inside, x.ndim - axis - 1)


def take(x: Tensor, positions: Any, axis: int = 0) -> Tensor:
    """Pick whole slices: `axis` gives way to the axes of `positions`.

    Negative positions count from the end. One outside the axis is an error in a list or an array.
    In a tensor it picks NaN from floats, and the nearest end from integers and booleans.
    """
    axis = normalize_axis(axis, x.ndim)
    return _take_resolved(x, resolve_positions(positions, x.shape[axis]), axis)


def take_along_axis(x: Tensor, positions: Any, axis: int) -> Tensor:
    """Pick one element for each of `positions`, as NumPy does, and PyTorch's `gather`.

    Positions outside the axis act as in `take`.
    """
    axis = normalize_axis(axis, x.ndim)
    safe, inside = resolve_positions(positions, x.shape[axis])
    return _spoil_outside(take_along_inside(x, safe, axis), inside)


def take_inside(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`take`, for int64 positions that are known to lie inside the axis."""
    return _take_resolved(x, Positions(positions, None), normalize_axis(axis, x.ndim))


def take_along_inside(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`take_along_axis`, for int64 positions that are known to lie inside the axis."""
    # Paddle has no kernel for booleans.
    numbers = cast(x, "int32") if x.dtype == "bool" else x
    return cast(_take_along_axis(numbers, positions, axis=normalize_axis(axis, x.ndim)), x.dtype)


def take_class(scores: Tensor, labels: Tensor) -> Tensor:
    """Pick from (batch, classes, ...) by label. A label that names no class picks NaN."""
    inside = minimum(maximum(labels, 0), scores.shape[1] - 1)
    picked = _take_along_axis(scores, unsqueeze(cast(inside, "int64"), 1), axis=1)
    return where(inside == labels, squeeze(picked, 1), np.nan)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Add a last axis of size `classes`, with 1 at each label and 0 elsewhere.

    The result is float32. With PyTorch's keyword `num_classes=`, it is int64.
    """
    return cast(unsqueeze(labels, -1) == np.arange(classes, dtype=np.int32), "float32")


def index(x: Tensor, key: Any) -> Tensor:
    """Compute `x[key]`, for integers, slices, None, `...` and arrays or tensors of positions."""
    written = list(key) if isinstance(key, tuple) else [key]
    items = _expand_ellipsis(written, x)
    has_arrays = any(map(_picks, items)) and not all(map(_is_integer, filter(_picks, items)))
    picks: dict[int, Any] = {}
    axis = 0
    for item in items:
        if item is None:
            x = unsqueeze(x, axis)
        elif isinstance(item, slice):
            x = _slice(x, axis, item)
        elif has_arrays:
            picks[axis] = item
        else:
            _check_position(int(item), x.shape[axis])
            x = squeeze(_slice(x, axis, slice(item, item + 1 or None)), axis)
            continue
        axis += 1
    if not picks:
        return x
    places = [place for place, item in enumerate(written) if _picks(item)]
    return _pick(x, picks, adjacent=places[-1] - places[0] == len(places) - 1)


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _picks(item: Any) -> bool:
    return not (item is None or item is Ellipsis or isinstance(item, slice))


def _expand_ellipsis(items: list[Any], x: Tensor) -> list[Any]:
    gaps = [place for place, item in enumerate(items) if item is Ellipsis]
    named = sum(item is not None for item in items) - len(gaps)
    if named > x.ndim or len(gaps) > 1:
        raise shape_error(
            f"the index names {named} axes and has {len(gaps)} '...' for shape {x.shape}.",
            f"Name at most {x.ndim} axes, with at most one '...'.",
        )
    if not gaps:
        return items
    return [*items[: gaps[0]], *[slice(None)] * (x.ndim - named), *items[gaps[0] + 1 :]]


def _slice(x: Tensor, axis: int, item: slice) -> Tensor:
    if item.start is None and item.stop is None and item.step is None:
        return x
    if item.step in (None, 1) and any(map(is_symbolic, (item.start, item.stop, x.shape[axis]))):
        return _free_slice(x, axis, item)
    start, stop, step = item.indices(operator.index(x.shape[axis]))
    if step < 0 and start > stop:
        return take(x, np.arange(start, stop, step), axis)
    return strided_slice(x, axis=axis, start=start, stop=stop, step=step)


def _free_slice(x: Tensor, axis: int, item: slice) -> Tensor:
    size = x.shape[axis]

    def inside(bound: Any, default: int) -> Any:
        if bound is None:
            return default
        bound = bound if is_symbolic(bound) else operator.index(bound)
        return max(bound + size, 0) if bound < 0 else smaller(bound, size)

    start, stop = inside(item.start, 0), inside(item.stop, size)
    if not is_symbolic(start) and not is_symbolic(stop):
        return strided_slice(x, axis=axis, start=start, stop=stop, step=1)
    return x if (start, stop) == (0, size) else _take(x, arange(start, stop), axis=axis)


def _pick(x: Tensor, picks: dict[int, Any], adjacent: bool) -> Tensor:
    """Apply several arrays of positions at once, as one array into their merged axes."""
    first, *rest = picks
    merged, inside = resolve_positions(picks[first], x.shape[first])
    for axis in rest:
        safe, also_inside = resolve_positions(picks[axis], x.shape[axis])
        merged = merged * x.shape[axis] + safe
        if also_inside is not None:
            inside = also_inside if inside is None else inside & also_inside
    if not adjacent:
        # NumPy puts the picked axes first when slices stand between the arrays.
        x, first = permute(x, [*picks, *(a for a in range(x.ndim) if a not in picks)]), 0
    return _take_resolved(flatten(x, first, first + len(rest)), Positions(merged, inside), first)
