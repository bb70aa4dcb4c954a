"""Lowerings for the CPU, where static programs run on oneDNN and many of its kernels are faulty.

Paddle has no switch for single ops: each one that has a oneDNN kernel for float32 gets it. So a
faulty kernel is either kept to the operands that it gets right, or replaced by an op without one.
"""

import math

import paddle
import paddle.nn.functional as F  # noqa: N812

# F.batch_norm does not return the batch's statistics.
from paddle import _C_ops

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spatial import Interpolation, Pair, bilinear_matrix, nearest_sources
from unitrain.ops.spec import Shape
from unitrain_paddle import lowering as plain

eager = Lowerings("Paddle", plain.lowering)
onednn = Lowerings("Paddle", plain.lowering)


def _with_rank(x: Handle, ndim: int) -> Handle:
    return x if x.ndim == ndim else x.reshape([1] * (ndim - x.ndim) + list(x.shape))


def _tiled(x: Handle, shape: Shape) -> Handle:
    x = _with_rank(x, len(shape))
    repeats = [new // old for old, new in zip(x.shape, shape, strict=True)]
    return x if math.prod(repeats) == 1 else paddle.tile(x, repeats)


def _broadcast_right(call: Call, a: Handle, b: Handle) -> tuple[Handle, Handle]:
    """Leave only `b` to be broadcast.

    Otherwise oneDNN's arithmetic swaps the operands, even of a division, or its backward pass
    raises. That also raises when `b` has as many elements as `a` but fewer axes.
    """
    shape, dtype = call.outputs[0]
    if dtype != "float32":
        return a, b
    same_size = math.prod(b.shape) == math.prod(shape)
    return _tiled(a, shape), _with_rank(b, len(shape)) if same_size else b


def _larger_first(a: Handle, b: Handle) -> tuple[Handle, Handle]:
    return (a, b) if math.prod(a.shape) >= math.prod(b.shape) else (b, a)


@onednn
def add(call: Call, a: Handle, b: Handle) -> Handle:
    return paddle.add(*_broadcast_right(call, *_larger_first(a, b)))


@onednn
def multiply(call: Call, a: Handle, b: Handle) -> Handle:
    return paddle.multiply(*_broadcast_right(call, *_larger_first(a, b)))


@onednn
def subtract(call: Call, a: Handle, b: Handle) -> Handle:
    # When b is broadcast, oneDNN's backward pass gives its gradient the wrong sign.
    if b.stop_gradient:
        return paddle.subtract(*_broadcast_right(call, a, b))
    return add(call, a, paddle.neg(b))


@onednn
def divide(call: Call, a: Handle, b: Handle) -> Handle:
    # oneDNN's backward pass always gives the divisor's gradient the wrong sign.
    if b.stop_gradient:
        return paddle.divide(*_broadcast_right(call, a, b))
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


@eager
@onednn
def matmul(call: Call, a: Handle, b: Handle) -> Handle:
    # The backward pass of Paddle's own kernel raises for some broadcasts too.
    return _product(a, b)


@onednn
def linear(call: Call, x: Handle, weight: Handle, bias: Handle = None) -> Handle:
    if x.stop_gradient == weight.stop_gradient:
        y = plain.linear(call, x, weight)
    else:
        y = _product(x, paddle.transpose(weight, [1, 0]))
    return y if bias is None else add(call, y, bias)


@eager
@onednn
def silu(call: Call, x: Handle) -> Handle:
    # The same function as F.silu, whose gradient is NaN below -88.
    return F.swish(x)


@eager
def leaky_relu(call: Call, x: Handle, *, slope: float) -> Handle:
    # The kernel's slope at 0 is 1.
    return paddle.where(x > 0, x, x * slope)


@onednn
def log_softmax(call: Call, x: Handle, *, axis: int) -> Handle:
    # oneDNN's kernel does not clip, and the plain lowering would meet its faulty subtraction.
    return F.log_softmax(x, axis)


@eager
@onednn
def layer_norm(call: Call, x: Handle, weight: Handle, bias: Handle, *, eps: float) -> Handle:
    # The gradient of x leaves the weight out unless that needs a gradient too.
    if x.stop_gradient or not weight.stop_gradient:
        return plain.layer_norm(call, x, weight, bias, eps=eps)
    y = plain.layer_norm(call, x, paddle.ones(weight.shape), paddle.zeros(weight.shape), eps=eps)
    return y * plain.per_feature(weight, x) + plain.per_feature(bias, x)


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
        # kernel. `assign` has no oneDNN kernel, so it leaves both in the plain layout.
        x = paddle.assign(x)
    scratch = [paddle.zeros(weight.shape), paddle.zeros(weight.shape)]
    y, *statistics, _ = _C_ops.batch_norm(
        x, *scratch, weight, bias, False, 0.0, eps, "NCHW", False, False
    )
    # At momentum 0 the running statistics are the batch's. oneDNN blends them into memory that it
    # never cleared, but the saved statistics are the same there.
    mean, variance = statistics[2:] if on_onednn else statistics[:2]
    mean.stop_gradient = variance.stop_gradient = True
    plain.update_statistics(call, running, mean, variance, momentum)
    return y


@onednn
def relu(call: Call, x: Handle) -> Handle:
    # The same function without a oneDNN kernel, whose backward pass has the layout fault above.
    return F.thresholded_relu(x, 0.0)


@onednn
def batch_norm(call: Call, x: Handle, *per_channel: Handle, eps: float) -> Handle:
    # oneDNN's backward pass fails when the statistics are fixed.
    if all(operand.stop_gradient for operand in (x, *per_channel)):
        return plain.batch_norm(call, x, *per_channel, eps=eps)
    weight, bias, mean, variance = per_channel
    scale = weight * paddle.rsqrt(variance + eps)
    return x * plain.per_feature(scale, x) + plain.per_feature(bias - mean * scale, x)


@onednn
def max_pool2d(call: Call, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair) -> Handle:
    # oneDNN's backward pass raises; with the mask, Paddle's own kernel runs.
    if x.stop_gradient:
        return plain.max_pool2d(call, x, kernel=kernel, stride=stride, padding=padding)
    return F.max_pool2d(x, list(kernel), list(stride), list(padding), return_mask=True)[0]


@onednn
def mean(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    # oneDNN's mean prints a line to stdout.
    count = math.prod(call.inputs[0].shape[axis] for axis in axes)
    return plain.sum_(call, x, axes=axes, keepdims=keepdims) * (1 / count)


@onednn
def resize(call: Call, x: Handle, *, size: Pair, mode: Interpolation) -> Handle:
    # oneDNN's resampling raises for nearest neighbours.
    axes = list(zip(call.inputs[0].shape[2:], size, strict=True))
    if mode == "nearest":
        rows, columns = (paddle.assign(nearest_sources(*axis)) for axis in axes)
        return paddle.index_select(paddle.index_select(x, rows, 2), columns, 3)
    rows, columns = (bilinear_matrix(*axis) for axis in axes)
    return _product(_product(paddle.assign(rows), x), paddle.assign(columns.T.copy()))
