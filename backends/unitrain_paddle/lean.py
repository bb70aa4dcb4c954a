"""Lowerings for large tensors in static programs on the CPU, where Paddle takes no gradient.

Its elementwise kernels broadcast in scalar code, which takes 4 to 10 times as long as expanding
the operand first. Its sums over leading axes take 40 times as long as a matmul with ones.
"""

import math
from collections.abc import Callable
from typing import Any

import paddle

from unitrain.backend import Lowerings
from unitrain.backend.lowering import as_matrix
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Shape
from unitrain_paddle import cpu
from unitrain_paddle import lowering as plain

lowering = Lowerings("Paddle")
views = Lowerings("Paddle")
"""For a program that runs without the in-place pass, which would write to both of two views."""

# Below this many elements, another op costs more than it saves.
FEWEST = 1 << 14


def _for_large(name: str, lower: Callable[..., Handle], into: Lowerings = lowering) -> None:
    def chosen(call: Call, *operands: Handle, **attrs: Any) -> Handle:
        is_large = max(math.prod(spec.shape) for spec in (*call.inputs, *call.outputs)) >= FEWEST
        suits = call.inputs[0].dtype == "float32" and all(x.stop_gradient for x in operands)
        return (lower if is_large and suits else cpu.lowering.table[name])(call, *operands, **attrs)

    into.table[name] = chosen


def _expanding(call: Call, *operands: Handle) -> Handle:
    shape = call.outputs[0].shape
    whole = (x if tuple(x.shape) == shape else x.expand(shape) for x in operands)
    return plain.lowering.table[call.op](call, *whole)


def _multiply(call: Call, a: Handle, b: Handle) -> Handle:
    for x, factor in ((a, b), (b, a)):
        if math.prod(factor.shape) == 1 and tuple(x.shape) == call.outputs[0].shape:
            return plain.kernels.scale(x, factor, 0.0, True)
    return _expanding(call, a, b)


def _linear(call: Call, x: Handle, weight: Handle, bias: Handle = None) -> Handle:
    y = plain.linear(call, x, weight)
    return y if bias is None else y + bias.expand(y.shape)


def _view(call: Call, x: Handle, *, shape: Shape) -> Handle:
    """The usual reshape copies a tensor that is used again."""
    return plain.kernels.reshape_(plain.kernels.share_data(x), shape)


def _reduce(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    if (matrix := as_matrix(call.inputs[0].shape, axes)) is None:
        return plain.lowering.table[call.op](call, x, axes=axes, keepdims=keepdims)
    shape, axis = matrix
    rows = x if tuple(x.shape) == shape else x.reshape(shape)
    ones = paddle.ones([shape[axis]])
    total = paddle.matmul(rows, ones) if axis else paddle.matmul(ones, rows)
    return (total / shape[axis] if call.op == "mean" else total).reshape(call.outputs[0].shape)


def all_finite(call: Call, *xs: Handle) -> Handle:
    """A row's mean is finite just if the row is, and halved it cannot overflow."""
    means = (x if x.ndim != 2 else x @ paddle.full(x.shape[-1:], 0.5 / x.shape[-1]) for x in xs)
    return plain.all_finite(call, *means)


def _adam_update(
    call: Call,
    parameter: Handle,
    mean: Handle,
    square: Handle,
    gradient: Handle,
    lr: Handle,
    *powers: Handle,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    """Without AVX-512 the usual kernel is scalar code, which takes 8 times as long as this one."""
    if weight_decay:
        plain.kernels.scale_(parameter, 1 - lr * weight_decay, 0.0, True)
    tensors = [parameter], [gradient], [lr], [mean], [square], None, *([x] for x in powers), None
    # No master weights, the powers are advanced elsewhere, no AMSGrad.
    plain.kernels.merged_adam_(*tensors, beta1, beta2, eps, False, True, False)


for _name in ("add", "subtract", "divide"):
    _for_large(_name, _expanding)
_for_large("multiply", _multiply)
_for_large("linear", _linear)
_for_large("sum", _reduce)
_for_large("mean", _reduce)
_for_large("adam_update", _adam_update)
_for_large("reshape", _view, views)
