"""Ops that move elements without changing them."""

import itertools
import math
from collections.abc import Sequence

from unitrain.ops.creation import arange, cast, ones_like, size_tensor, tensor
from unitrain.ops.elementwise import broadcast_shapes, promote
from unitrain.ops.free_sizes import BATCH, batch_multiple, is_symbolic
from unitrain.ops.interpreter import current, shape_error
from unitrain.ops.primitive import Primitive, composite, normalize_axis, primitive
from unitrain.ops.spec import DType, Shape, Spec
from unitrain.ops.tensors import Tensor


def _as_shape(sizes: Sequence[int]) -> Shape:
    return tuple(size if is_symbolic(size) else int(size) for size in sizes)


def _reshaped(x: Spec, *, shape: Shape) -> Spec:
    total, known = math.prod(x.shape), math.prod(size for size in shape if size != -1)
    valid = shape.count(-1) <= 1 and all(is_symbolic(s) or s == -1 or s > 0 for s in shape)
    result = tuple(total // known if valid and size == -1 else size for size in shape)
    if not valid or math.prod(result) != total:
        raise shape_error(
            f"reshape cannot turn shape {x.shape} into {shape}.",
            f"The new sizes must multiply to {total}; one of them may be -1.",
        )
    return Spec(result, x.dtype)


# A free size is -1 in its shape.
_RESHAPE = Primitive("reshape", _reshaped, view=True)


@primitive("reshape_to", view=True)
def _reshape_to(x: Spec, *free: Spec, shape: Shape) -> Spec:
    """There is a scalar operand for each free size in `shape`."""
    return Spec(shape, x.dtype)


@composite("free_reshape", _reshaped)
def _free_reshape(x: Tensor, *, shape: Shape) -> Tensor:
    free = [size for size in shape if is_symbolic(size)]
    if len(free) < 2:
        return reshape(x, shape)
    return _reshape_to(x, *(size_tensor(size=size) for size in free), shape=shape)


@primitive("permute", view=True)
def _permute(x: Spec, *, axes: tuple[int, ...]) -> Spec:
    if sorted(axes) != list(range(x.ndim)):
        raise shape_error(
            f"permute got the axes {axes} for shape {x.shape}.", "Name each axis exactly once."
        )
    return Spec(tuple(x.shape[axis] for axis in axes), x.dtype)


@primitive("broadcast_to", view=True)
def _broadcast_to(x: Spec, *, shape: Shape) -> Spec:
    """A size of -1 keeps the operand's size."""
    return Spec(tuple(a if b == -1 else b for a, b in zip(x.shape, shape, strict=True)), x.dtype)


@primitive("concat")
def _concat(first: Spec, *rest: Spec, axis: int) -> Spec:
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for other in rest:
        if other.ndim != first.ndim or (other.shape[:axis], other.shape[axis + 1 :]) != (
            before,
            after,
        ):
            raise shape_error(
                f"concat cannot join shapes {first.shape} and {other.shape} along axis {axis}.",
                "The sizes of all other axes must be equal.",
            )
    return Spec((*before, sum(x.shape[axis] for x in (first, *rest)), *after), first.dtype)


@primitive("slice", view=True)
def strided_slice(x: Spec, *, axis: int, start: int, stop: int, step: int) -> Spec:
    """The bounds lie within the axis, and the step is positive."""
    size = len(range(start, stop, step))
    if size == 0:
        raise shape_error(
            f"the slice {start}:{stop} leaves nothing of axis {axis} of shape {x.shape}.",
            "Tensors cannot be empty: keep at least one element.",
        )
    return Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Give `x` another shape. One size may be -1, for whatever is left."""
    shape = _reshaped(x.spec, shape=_as_shape(shape)).shape
    if shape == x.shape:
        return x
    if sum(map(is_symbolic, shape)) > 1:
        return _free_reshape(x, shape=shape)
    return _RESHAPE(x, shape=tuple(-1 if is_symbolic(size) else size for size in shape))


def flatten(x: Tensor, start: int = 0, end: int = -1) -> Tensor:
    """Merge the axes from `start` to `end`, both included."""
    start, end = (normalize_axis(axis, max(x.ndim, 1)) for axis in (start, end))
    return reshape(x, (*x.shape[:start], -1, *x.shape[end + 1 :]))


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    """Insert an axis of size 1, which has the position `axis` in the result."""
    axis = normalize_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Tensor, axis: int | None = None) -> Tensor:
    """Drop an axis of size 1, or all of them.

    Naming an axis of another size is an error. With PyTorch's `dim=`, such an axis stays.
    """
    if axis is None:
        return reshape(x, [size for size in x.shape if size != 1])
    axis = normalize_axis(axis, x.ndim)
    if int(x.shape[axis]) != 1:
        raise shape_error(
            f"squeeze cannot drop axis {axis} of shape {x.shape}.", "Name an axis of size 1."
        )
    return reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


def permute(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Reorder the axes: axis i of the result is axis `axes[i]` of `x`."""
    order = tuple(normalize_axis(axis, x.ndim) for axis in axes)
    return x if order == tuple(range(x.ndim)) else _permute(x, axes=order)


def transpose(x: Tensor, first: int, second: int) -> Tensor:
    """Swap two axes."""
    first, second = normalize_axis(first, x.ndim), normalize_axis(second, x.ndim)
    return permute(x, [{first: second, second: first}.get(a, a) for a in range(x.ndim)])


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeat `x` along its axes of size 1, and along new axes in front, to fill `shape`."""
    shape = _as_shape(shape)
    valid = all(is_symbolic(size) or size > 0 for size in shape)
    if not valid or broadcast_shapes("broadcast_to", x.shape, shape) != shape:
        raise shape_error(
            f"broadcast_to cannot turn shape {x.shape} into {shape}.",
            "Only axes of size 1 can grow, and new axes go in front.",
        )
    x = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    for axis, size in enumerate(shape):
        if is_symbolic(size) and x.shape[axis] == 1:
            ones = reshape(_ones_of(size), [size if a == axis else 1 for a in range(x.ndim)])
            x = cast(x * cast(ones, "float32" if x.dtype == "float32" else "int32"), x.dtype)
    if x.shape == shape:
        return x
    return _broadcast_to(x, shape=tuple(-1 if is_symbolic(size) else size for size in shape))


def _ones_of(size: int) -> Tensor:
    if (count := batch_multiple(size)) is None:
        return ones_like(arange(size, dtype="float32"))
    # This needs no op on shapes, which some runtimes lack.
    x, _ = current().input_with(BATCH)
    return concat([ones_like(cast(x[(slice(None), *[0] * (x.ndim - 1))], "float32"))] * count)


def full(shape: Sequence[int], value: float, dtype: DType = "float32") -> Tensor:
    """Return a tensor of `shape` that holds `value` everywhere."""
    return broadcast_to(tensor(value, dtype), shape)


def zeros(shape: Sequence[int], dtype: DType = "float32") -> Tensor:
    """Return a tensor of zeros. The sizes may also be given one by one: `zeros(2, 3)`."""
    return full(shape, 0, dtype)


def ones(shape: Sequence[int], dtype: DType = "float32") -> Tensor:
    """Return a tensor of ones. The sizes may also be given one by one: `ones(2, 3)`."""
    return full(shape, 1, dtype)


def zeros_like(x: Tensor, dtype: DType | None = None) -> Tensor:
    """Return zeros in the shape of `x`, and by default in its element type."""
    return zeros(x.shape, dtype or x.dtype)


def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an existing axis. The sizes of all other axes must be equal."""
    if not tensors:
        raise shape_error("there are no tensors to join.", "Pass at least one.")
    first, *rest = promote(*tensors)
    axis = normalize_axis(axis, first.ndim)
    return _concat(first, *rest, axis=axis) if rest else first


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concat([unsqueeze(x, axis) for x in tensors], axis)


def split(x: Tensor, sizes: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut an axis into pieces of the given sizes, or all of one size as far as it goes."""
    axis = normalize_axis(axis, x.ndim)
    length = int(x.shape[axis])
    if isinstance(sizes, int):
        sizes = [min(sizes, length - start) for start in range(0, length, max(sizes, 1))]
    if sum(sizes) != length:
        raise shape_error(
            f"split cannot cut axis {axis} of shape {x.shape} into sizes {tuple(sizes)}.",
            f"The sizes must add up to {length}.",
        )
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [strided_slice(x, axis=axis, start=a, stop=b, step=1) for a, b in bounds]
