"""Faster lowerings for the CPU: static programs run on oneDNN, many of whose kernels are faulty.

Paddle has no switch for single ops: each one that has a oneDNN kernel for float32 gets it. So a
faulty kernel is either kept to the operands that it gets right, or replaced by an op without one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F  # noqa: N812

from unitrain.backend import Lowerings
from unitrain.graph.ir import Graph
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spatial import Interpolation, Pair, bilinear_matrix, nearest_sources
from unitrain.ops.spec import Shape
from unitrain_paddle import cpu
from unitrain_paddle import lowering as plain

VERSIONS = ("3.3.1",)

eager = Lowerings("Paddle", cpu.lowering)
onednn = Lowerings("Paddle", cpu.lowering)
# oneDNN's kernel has the right slope at 0.
onednn.table["leaky_relu"] = plain.leaky_relu
tiny = Lowerings("Paddle", cpu.lowering)

_TINY = 1 << 16


def route_for(graph: Graph) -> tuple[Lowerings, dict[str, bool]]:
    """Return the lowerings for a static program, and Paddle's flags."""
    names = {node.op for node in graph.nodes}
    trains = {"linear", "momentum_update"} <= names or {"linear", "adam_update"} <= names
    sizes = (math.prod(value.spec.shape) for node in graph.nodes for value in node.outputs)
    if trains and "conv2d" not in names and max(sizes) < _TINY:
        # Setting oneDNN up for an op, or handing the op to a thread, would take longer than it.
        return tiny, {"FLAGS_use_onednn": False, "FLAGS_enable_pir_in_executor_trace_run": True}
    # Among oneDNN's ops, the in-place pass overwrites tensors that are still needed.
    return onednn, {"FLAGS_use_onednn": True, "FLAGS_pir_apply_inplace_pass": False}


@eager
@tiny
def all_finite(call: Call, *xs: Handle) -> Handle:
    if paddle.in_dynamic_mode():
        return paddle.full([], all(np.isfinite(x.numpy()).all() for x in xs), "bool")
    return paddle.all(paddle.isfinite(paddle.concat([x.flatten() for x in xs])))


def _unblocked(x: Handle) -> Handle:
    """`assign` has no oneDNN kernel, so it leaves `x` and its gradient in the plain layout."""
    return paddle.assign(x)


def _with_rank(x: Handle, ndim: int) -> Handle:
    return x if x.ndim == ndim else x.reshape([1] * (ndim - x.ndim) + list(x.shape))


def _tiled(x: Handle, shape: Shape) -> Handle:
    x = _with_rank(x, len(shape))
    repeats = [new // old for old, new in zip(x.shape, shape, strict=True)]
    return x if math.prod(repeats) == 1 else paddle.tile(x, repeats)


def _arithmetic(function: Callable[..., Handle], call: Call, a: Handle, b: Handle) -> Handle:
    """Leave only `b` to be broadcast, over at most five axes.

    Otherwise oneDNN swaps the operands, even of a division, or its backward pass raises.
    That may also raise when `b` has fewer axes than `a`.
    """
    shape, dtype = call.outputs[0]
    if dtype != "float32":
        return function(a, b)
    if len(shape) > 5:
        return function(*(_tiled(x, shape).reshape([-1]) for x in (a, b))).reshape(shape)
    if b.stop_gradient and math.prod(b.shape) < math.prod(shape):
        return function(_tiled(a, shape), b)
    y = function(_tiled(a, shape), _with_rank(b, len(shape)))
    # Summing the gradient of b raises for some blocked layouts.
    return _unblocked(y) if len(shape) == 4 and tuple(b.shape) != shape else y


def _larger_first(a: Handle, b: Handle) -> tuple[Handle, Handle]:
    return (a, b) if math.prod(a.shape) >= math.prod(b.shape) else (b, a)


@onednn
def add(call: Call, a: Handle, b: Handle) -> Handle:
    return _arithmetic(paddle.add, call, *_larger_first(a, b))


@onednn
def multiply(call: Call, a: Handle, b: Handle) -> Handle:
    return _arithmetic(paddle.multiply, call, *_larger_first(a, b))


@onednn
def subtract(call: Call, a: Handle, b: Handle) -> Handle:
    # oneDNN's backward pass gives the gradient of b the wrong sign.
    if b.stop_gradient:
        return _arithmetic(paddle.subtract, call, a, b)
    return add(call, a, paddle.neg(b))


@onednn
def divide(call: Call, a: Handle, b: Handle) -> Handle:
    # oneDNN's backward pass gives the gradient of b the wrong sign here too.
    if b.stop_gradient:
        return _arithmetic(paddle.divide, call, a, b)
    return multiply(call, a, paddle.reciprocal(b))


@onednn
def where(call: Call, *operands: Handle) -> Handle:
    # paddle.where would broadcast by adding zeros, and so meet the faults above.
    return paddle.where(*(_tiled(x, call.outputs[0].shape) for x in operands))


def _product(a: Handle, b: Handle) -> Handle:
    """Multiply with `bmm`, which has no oneDNN kernel.

    oneDNN's product returns uncleared memory for some broadcasts, and its backward pass crashes
    unless both operands need a gradient.
    """
    batch = tuple(paddle.broadcast_shape(a.shape[:-2], b.shape[:-2]))
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    if b.ndim == 2:
        stacks = a.reshape([1, -1, inner]), b.reshape([1, inner, columns])
    else:
        a, b = (_tiled(x, (*batch, *x.shape[-2:])) for x in (a, b))
        stacks = a.reshape([-1, rows, inner]), b.reshape([-1, inner, columns])
    return paddle.bmm(*stacks).reshape([*batch, rows, columns])


@onednn
def matmul(call: Call, a: Handle, b: Handle) -> Handle:
    return _product(a, b)


@onednn
def linear(call: Call, x: Handle, weight: Handle, bias: Handle = None) -> Handle:
    if x.stop_gradient == weight.stop_gradient:
        y = plain.linear(call, x, weight)
    else:
        y = _product(x, paddle.transpose(weight, [1, 0]))
    return y if bias is None else add(call, y, bias)


@onednn
def log_softmax(call: Call, x: Handle, *, axis: int) -> Handle:
    # oneDNN's kernel does not clip, and the plain lowering would meet its faulty subtraction.
    return F.log_softmax(x, axis)


@onednn
def conv2d(call: Call, x: Handle, weight: Handle, *bias: Handle, **settings: Any) -> Handle:
    # oneDNN takes any weight to be in the plain layout, which a computed one may not be.
    weight = weight if weight.persistable else _unblocked(weight)
    return plain.conv2d(call, x, weight, *bias, **settings)


@onednn
def concat(call: Call, *xs: Handle, axis: int) -> Handle:
    # The backward pass raises if it has to cut through a block of channels.
    y = plain.concat(call, *xs, axis=axis)
    return y if y.stop_gradient else _unblocked(y)


@onednn
def sum_(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    # The backward pass raises for more than five axes.
    if x.ndim > 5:
        return cpu.reduce_rows(plain.sum_, call, x, axes)
    # A convolution's results come in blocks of channels, and dropping their axes may raise.
    x = _unblocked(x) if x.ndim == 4 and not keepdims else x
    return plain.sum_(call, x, axes=axes, keepdims=keepdims)


def _all_or_no_gradients(*operands: Handle) -> list[Handle]:
    """oneDNN's batch norm raises unless it is asked for every gradient.

    So if one operand needs its gradient, the others are made to depend on it by a term of zero.
    """
    watched = [x for x in operands if not x.stop_gradient]
    if len(watched) in (0, len(operands)):
        return list(operands)
    zero = paddle.slice(watched[0].reshape([-1]), [0], [0], [1]) * 0.0
    return [x + zero if x.stop_gradient else x for x in operands]


@eager
@onednn
@plain.with_any_gradients
def batch_norm_train(
    call: Call, x: Handle, *per_channel: Handle, eps: float, momentum: float
) -> Handle:
    """Take the statistics from the kernel, which saves two passes over `x`."""
    weight, bias, *running = per_channel
    on_onednn = not paddle.in_dynamic_mode()
    if on_onednn:
        # When x and its gradient differ in layout, oneDNN's backward pass is its slow reference
        # kernel. And no other oneDNN kernel can read the other two gradients as it leaves them.
        x, weight, bias = map(_unblocked, _all_or_no_gradients(x, weight, bias))
    scratch = [paddle.zeros(weight.shape), paddle.zeros(weight.shape)]
    # F.batch_norm does not return the batch's statistics.
    y, *statistics, _ = plain.kernels.batch_norm(
        x, *scratch, weight, bias, False, 0.0, eps, "NCHW", False, False
    )
    # At momentum 0 the running statistics are the batch's. oneDNN blends them into memory that it
    # never cleared, but the saved statistics are the same there.
    mean, variance = statistics[2:] if on_onednn else statistics[:2]
    mean.stop_gradient = variance.stop_gradient = True
    plain.update_statistics(call, running, mean, variance, momentum)
    return _unblocked(y) if on_onednn and not y.stop_gradient else y


def _norms_own(x: Handle) -> Handle | None:
    """Undo the last step of `batch_norm_train`, for an op that keeps gradients plain itself."""
    op = x.get_defining_op()
    source = op.operand_source(0) if op.name() == "pd_op.assign" and not x.stop_gradient else None
    is_norm = source is not None and source.get_defining_op().name() == "pd_op.batch_norm"
    return source if is_norm else None


def _clipped(x: Handle, most: float) -> Handle:
    """hardtanh has no oneDNN kernel, whose backward pass would have the layout fault above."""
    source = _norms_own(x)
    return F.hardtanh(x if source is None else source, 0.0, most)


@onednn
def relu(call: Call, x: Handle) -> Handle:
    return _clipped(x, math.inf)


@onednn
def relu6(call: Call, x: Handle) -> Handle:
    return _clipped(x, 6.0)


def _in_plain_layout(activation: Callable[..., Handle]) -> Callable[..., Handle]:
    def lower(call: Call, x: Handle, **attrs: Any) -> Handle:
        if x.ndim != 4 or x.stop_gradient:
            return activation(call, x, **attrs)
        source = _norms_own(x)
        return _unblocked(activation(call, _unblocked(x) if source is None else source, **attrs))

    return lower


for _name in ("silu", "hardswish", "leaky_relu", "gelu"):
    onednn.table[_name] = _in_plain_layout(onednn.table[_name])


@onednn
def batch_norm(call: Call, x: Handle, *per_channel: Handle, eps: float) -> Handle:
    # oneDNN's backward pass fails when the statistics are fixed.
    if all(operand.stop_gradient for operand in (x, *per_channel)):
        return plain.batch_norm(call, x, *per_channel, eps=eps)
    weight, bias, mean, variance = per_channel
    scale = weight * paddle.rsqrt(variance + eps)
    shift = bias + paddle.neg(mean) * scale
    return x * plain.per_feature(scale, x) + plain.per_feature(shift, x)


@onednn
def max_pool2d(call: Call, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair) -> Handle:
    # oneDNN's backward pass raises, and it has no kernel for three axes. (`return_mask` avoids it
    # too, but then the backward pass writes out of bounds for a window of NaNs.)
    if x.stop_gradient:
        return plain.max_pool2d(call, x, kernel=kernel, stride=stride, padding=padding)
    batch, channels, *size = x.shape
    y = F.max_pool3d(
        x.reshape([batch, channels, 1, *size]), [1, *kernel], [1, *stride], [0, *padding]
    )
    return y.reshape(call.outputs[0].shape)


@onednn
def mean(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    # oneDNN's mean prints a line to stdout.
    count = math.prod(call.inputs[0].shape[axis] for axis in axes)
    return sum_(call, x, axes=axes, keepdims=keepdims) * (1 / count)


@onednn
def resize(call: Call, x: Handle, *, size: Pair, mode: Interpolation) -> Handle:
    # oneDNN's resampling raises for nearest neighbours.
    axes = list(zip(call.inputs[0].shape[2:], size, strict=True))
    if mode == "nearest":
        rows, columns = (paddle.assign(nearest_sources(*axis)) for axis in axes)
        return paddle.index_select(paddle.index_select(x, rows, 2), columns, 3)
    rows, columns = (bilinear_matrix(*axis) for axis in axes)
    return _product(_product(paddle.assign(rows), x), paddle.assign(columns.T.copy()))


def replace_scalar_sums(block: Any) -> None:
    """Autodiff adds up the gradients of a tensor with `add_n`, which oneDNN refuses for scalars."""
    for op in list(block.ops):
        for inner in op.blocks():
            replace_scalar_sums(inner)
        if op.name() == "pd_op.add_n" and not op.result(0).shape:
            terms = op.operand_source(0).get_defining_op().operands_source()
            paddle.pir.set_insertion_point(op)
            op.result(0).replace_all_uses_with(functools.reduce(paddle.add, terms))
            block.remove_op(op)
    paddle.pir.reset_insertion_point_to_end()
