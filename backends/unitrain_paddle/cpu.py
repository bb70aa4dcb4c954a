"""Lowerings for the CPU, where static programs run on oneDNN and some of its kernels are faulty."""

import math

import paddle
import paddle.nn.functional as F  # noqa: N812

# F.batch_norm does not return the batch's statistics.
from paddle import _C_ops

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spatial import Interpolation, Pair, resize_matrix
from unitrain_paddle import lowering as plain

eager = Lowerings("Paddle", plain.lowering)
onednn = Lowerings("Paddle", plain.lowering)


@eager
@onednn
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
def subtract(call: Call, a: Handle, b: Handle) -> Handle:
    # When b is broadcast, oneDNN's backward pass gives its gradient the wrong sign.
    return a - b if b.stop_gradient else a + paddle.neg(b)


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
    return x * scale.reshape([1, -1, 1, 1]) + (bias - mean * scale).reshape([1, -1, 1, 1])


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
    old = call.inputs[0].shape[2:]
    rows, columns = (paddle.assign(resize_matrix(old[a], size[a], mode)) for a in (0, 1))
    return paddle.matmul(paddle.matmul(rows, x), columns, transpose_y=True)
