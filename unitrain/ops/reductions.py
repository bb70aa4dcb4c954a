"""Ops that collapse axes. `axis` is one axis, several, or None for all."""

from unitrain.ops.creation import cast
from unitrain.ops.interpreter import shape_error
from unitrain.ops.primitive import Primitive, normalize_axis, primitive
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Axes, Tensor


def _reduced(x: Spec, *, axes: tuple[int, ...], keepdims: bool) -> Spec:
    sizes = [
        1 if a in axes else size for a, size in enumerate(x.shape) if keepdims or a not in axes
    ]
    return Spec(tuple(sizes), x.dtype)


_SUM, _MEAN, _MAX = (Primitive(name, _reduced) for name in ("sum", "mean", "max"))


@primitive("argmax")
def _argmax(x: Spec, *, axis: int) -> Spec:
    return Spec(x.shape[:axis] + x.shape[axis + 1 :], "int64")


def _reduce(op: Primitive, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    named = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    axes = tuple(sorted(normalize_axis(a, x.ndim) for a in named))
    if len(set(axes)) < len(axes):
        raise shape_error(f"{op.name} got the axes {axis}.", "Name each axis once.")
    return op(x, axes=axes, keepdims=bool(keepdims)) if axes else x


def _numeric(x: Tensor) -> Tensor:
    return cast(x, "int32") if x.dtype == "bool" else x


def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Add up over one axis, several, or by default all.

    Integers and booleans give int64, which is exact up to 2**53.
    """
    return _reduce(_SUM, x if x.dtype == "float32" else cast(x, "int64"), axis, keepdims)


def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Average over one axis, several, or by default all. The result is float32."""
    return _reduce(_MEAN, cast(x, "float32"), axis, keepdims)


def var(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the biased variance: the mean squared distance from the mean.

    With any of PyTorch's keywords, such as `dim=` or `correction=`, it is unbiased by default.
    """
    return mean((x - mean(x, axis, keepdims=True)) ** 2, axis, keepdims)


def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the largest element. Equal ones share the gradient evenly.

    Only with PyTorch's `dim=` does it return `(values, indices)`. `max(a, b)` is `maximum`.
    """
    return cast(_reduce(_MAX, _numeric(x), axis, keepdims), x.dtype)


def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the smallest element. Equal ones share the gradient evenly.

    Only with PyTorch's `dim=` does it return `(values, indices)`. `min(a, b)` is `minimum`.
    """
    if x.dtype == "float32":
        return -max(-x, axis, keepdims)
    # The lowest integer has no negative, but -1 - x reverses the order of them all.
    return cast(-1 - max(-1 - x, axis, keepdims), x.dtype)


def any(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Tell whether any element is true or not zero, over `axis` or by default all axes."""
    return max(cast(x, "bool"), axis, keepdims)


def all(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Tell whether every element is true or not zero, over `axis` or by default all axes."""
    return ~any(~cast(x, "bool"), axis, keepdims)


def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the position of the first largest element, as int64. With no axis, `x` is flat."""
    if axis is None:
        return argmax(x.flatten(), 0).reshape([1] * x.ndim * keepdims)
    positions = _argmax(_numeric(x), axis=normalize_axis(axis, x.ndim))
    return positions.unsqueeze(axis) if keepdims else positions
