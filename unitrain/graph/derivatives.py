"""The backward pass of the ops that transformers are made of, in other ops.

A derivative takes the gradient of an op's result, the result, and the op's own arguments. It
returns a gradient for each operand, or None. Those that nothing needs are dropped later, and one
that is broadcast is summed to its operand's shape.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unitrain import ops
from unitrain.ops.indexing import add_rows
from unitrain.ops.interpreter import current
from unitrain.ops.linalg import transposed_matmul
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Shape
from unitrain.ops.tensors import Tensor


class Window(NamedTuple):
    """A gradient that is zero outside a range of one axis."""

    axis: int
    start: int
    values: Tensor


class Rows(NamedTuple):
    """A gradient that is zero outside some rows, as an embedding's is. A row may come twice."""

    positions: Tensor
    values: Tensor


Share = Tensor | Window | Rows
Shares = Sequence[Share | None]
Backward = Callable[[Tensor], Shares]


def _reduced_shape(x: Tensor, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _sum(dy: Tensor, y: Tensor, x: Tensor, *, axes: tuple[int, ...], keepdims: bool) -> Shares:
    return [ops.broadcast_to(dy.reshape(_reduced_shape(x, axes)), x.shape)]


def _mean(dy: Tensor, y: Tensor, x: Tensor, **attrs: Any) -> Shares:
    return _sum(dy * (y.size / x.size), y, x, **attrs)


def _divide(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Shares:
    quotient = dy / b
    return quotient, -summed_to(quotient * y, b.shape)


def _concat(dy: Tensor, y: Tensor, *xs: Tensor, axis: int) -> Shares:
    return ops.split(dy, [x.shape[axis] for x in xs], axis)


def _slice(dy: Tensor, y: Tensor, x: Tensor, *, axis: int, start: int, **_: int) -> Shares:
    return [Window(axis, start, dy)]


def _product(a: Tensor, b: Tensor, left: bool = False, right: bool = False) -> Tensor:
    return transposed_matmul(a, b, left=left, right=right)


def _matmul(
    dy: Tensor, y: Tensor, a: Tensor, b: Tensor, *, left: bool = False, right: bool = False
) -> Shares:
    da = _product(b, dy, right, True) if left else _product(dy, b, False, not right)
    return da, _product(dy, a, True, left) if right else _product(a, dy, not left, False)


def _linear(dy: Tensor, y: Tensor, x: Tensor, weight: Tensor, *bias: Tensor) -> Shares:
    return [*_matmul(dy, y, x, weight, right=True), *[dy] * len(bias)]


def _bfloat16_matmul(
    dy: Tensor, y: Tensor, x: Tensor, weight: Tensor, *, transposed: bool
) -> Shares:
    # The op itself takes only a variable in that type, and this is a value of the graph.
    call = PRIMITIVES["bfloat16_matmul"].resolve([dy, weight], {"transposed": not transposed})
    (dx,) = current().apply(call, [dy.raw_handle, weight.raw_handle])
    return Tensor(x.spec, dx, current()), None


def _softmax(dy: Tensor, y: Tensor, x: Tensor, *, axis: int) -> Shares:
    return [y * (dy - (y * dy).sum(axis, keepdims=True))]


DERIVATIVES: dict[str, Callable[..., Shares]] = {
    **dict.fromkeys(("copy", "broadcast_to", "gradient_only"), lambda dy, y, x, **_: [dy]),
    "after": lambda dy, y, x, anchor: (dy, None),
    "add": lambda dy, y, a, b: (dy, dy),
    "subtract": lambda dy, y, a, b: (dy, -summed_to(dy, b.shape)),
    "multiply": lambda dy, y, a, b: (dy * b, dy * a),
    "divide": _divide,
    "negative": lambda dy, y, x: [-dy],
    "exp": lambda dy, y, x: [dy * y],
    "log": lambda dy, y, x: [dy / x],
    "sqrt": lambda dy, y, x: [dy * 0.5 / y],
    "relu": lambda dy, y, x: [dy * (y > 0).astype("float32")],
    "tanh": lambda dy, y, x: [dy * (1 - y * y)],
    "sigmoid": lambda dy, y, x: [dy * (y - y * y)],
    "where": lambda dy, y, chosen, a, b: (None, ops.where(chosen, dy, 0), ops.where(chosen, 0, dy)),
    "softmax": _softmax,
    "reshape": lambda dy, y, x, shape: [dy.reshape(x.shape)],
    "permute": lambda dy, y, x, axes: [ops.permute(dy, np.argsort(axes).tolist())],
    "concat": _concat,
    "slice": _slice,
    "take": lambda dy, y, x, positions, axis: (Rows(positions, dy), None),
    "sum": _sum,
    "mean": _mean,
    "matmul": _matmul,
    "transposed_matmul": _matmul,
    "linear": _linear,
    "bfloat16_matmul": _bfloat16_matmul,
}


def _silu(x: Tensor) -> tuple[Tensor, Backward]:
    gate = ops.sigmoid(x)
    y = x * gate
    return y, lambda dy: [dy * (gate + (y - y * gate))]


def _gelu(x: Tensor) -> tuple[Tensor, Backward]:
    gate = ops.erf(x * math.sqrt(0.5)) * 0.5 + 0.5

    def backward(dy: Tensor) -> Shares:
        density = ops.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return [dy * (gate + x * density)]

    return x * gate, backward


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> tuple[Tensor, Backward]:
    centred = x - x.mean(1, keepdims=True)
    scale = 1 / ops.sqrt((centred * centred).mean(1, keepdims=True) + eps)
    normal = centred * scale

    def backward(dy: Tensor) -> Shares:
        weighted = dy * weight
        along = normal * (weighted * normal).mean(1, keepdims=True)
        return (weighted - weighted.mean(1, keepdims=True) - along) * scale, dy * normal, dy

    return normal * weight + bias, backward


SPELT_OUT: dict[str, Callable[..., tuple[Tensor, Backward]]] = {
    "silu": _silu,
    "gelu": _gelu,
    "layer_norm": _layer_norm,
}
"""These compute the op too, because its backward pass reuses what is computed on the way."""


def has_derivative(op: str, attrs: dict[str, Any]) -> bool:
    if op == "take":
        return bool(attrs["axis"] == 0)
    return op in SPELT_OUT or (op in DERIVATIVES and attrs.get("step", 1) == 1)


def summed_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size != x.shape[axis]]
    return (x.sum(axes, keepdims=True) if axes else x).reshape(shape)


def total_of(shares: Sequence[Share], shape: Shape) -> Tensor:
    """Add up an operand's gradients. Windows that lie side by side are joined, not padded."""
    terms = [summed_to(share, shape) for share in shares if isinstance(share, Tensor)]
    windows = sorted((x for x in shares if isinstance(x, Window)), key=lambda x: x[:2])
    while windows:
        axis, end, parts, overlapping = windows[0].axis, 0, [], []
        for window in windows:
            if window.axis != axis or window.start < end:
                overlapping.append(window)
                continue
            parts += [*_zeros(shape, axis, window.start - end), window.values]
            end = window.start + window.values.shape[axis]
        terms.append(ops.concat([*parts, *_zeros(shape, axis, shape[axis] - end)], axis))
        windows = overlapping
    total = sum(terms[1:], terms[0]) if terms else ops.zeros(shape)
    if rows := [share for share in shares if isinstance(share, Rows)]:
        positions, values = (ops.concat(list(each)) for each in zip(*rows, strict=True))
        return add_rows(total, positions, values)
    return total


def _zeros(shape: Shape, axis: int, size: int) -> list[Tensor]:
    return [ops.zeros((*shape[:axis], size, *shape[axis + 1 :]))] if size else []
