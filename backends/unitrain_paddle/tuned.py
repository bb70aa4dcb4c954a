"""Faster lowerings for the CPU. In static programs, a few ops run on oneDNN.

An op is moved there only for the operands on which the random programs show it right, and on which
it is faster. Most of Paddle's other oneDNN kernels are wrong for some shapes: its matmul returns
uncleared memory, and its subtraction gives the gradient of `b` the wrong sign.
"""

import math
from collections.abc import Callable

import numpy as np
import paddle

from unitrain.backend import Lowerings
from unitrain.backend.lowering import always
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spatial import Pair
from unitrain_paddle import cpu, lean, onednn
from unitrain_paddle import lowering as plain
from unitrain_paddle.running import SERIAL

VERSIONS = ("3.3.1",)

eager = Lowerings("Paddle", cpu.lowering)
graph = Lowerings("Paddle", cpu.lowering)
graph.table |= lean.lowering.table

# For fewer elements, setting oneDNN up takes longer than the op.
_FEWEST_FOR_ONEDNN = 1 << 12
# Up to this many elements, copying tensors into one costs less than an op for each.
_MOST_TO_JOIN = 1 << 16


def flags_for(on_onednn: set[str]) -> dict[str, float]:
    # Ops run one after the other. Handing them to a thread pool takes longer than it saves.
    flags: dict[str, float] = {SERIAL: True}
    if on_onednn:
        # The in-place pass does not know that a layout conversion may return its operand's memory.
        flags["FLAGS_pir_apply_inplace_pass"] = False
    if "conv2d" in on_onednn:
        # The thread that frees tensors takes a core from oneDNN whenever it wakes. So it gets
        # them in batches of 16 MB.
        flags["FLAGS_eager_delete_tensor_gb"] = 1 / 64
    return flags


def _suits_onednn(call: Call) -> bool:
    shape, dtype = call.inputs[0]
    return dtype == "float32" and len(shape) <= 4 and math.prod(shape) >= _FEWEST_FOR_ONEDNN


@eager
@graph
def all_finite(call: Call, *xs: Handle) -> Handle:
    if paddle.in_dynamic_mode():
        return paddle.full([], all(np.isfinite(x.numpy()).all() for x in xs), "bool")
    if sum(math.prod(spec.shape) for spec in call.inputs) < _MOST_TO_JOIN:
        return paddle.all(
            paddle.isfinite(paddle.concat([x if x.ndim == 1 else x.flatten() for x in xs]))
        )
    return lean.all_finite(call, *xs)


@graph
def softmax_cross_entropy(call: Call, logits: Handle, labels: Handle) -> Handle:
    """The kernel raises each logit to within 64 of the largest. The loss gets that back."""
    column = labels.unsqueeze(1)
    _, losses = plain.kernels.cross_entropy_with_softmax(logits, column, False, True, True, -100, 1)
    largest = paddle.max(logits, 1, keepdim=True)
    own = paddle.take_along_axis(logits, column, 1, broadcast=False)
    largest.stop_gradient = own.stop_gradient = True
    return (losses + paddle.nn.functional.relu(largest - own - 64)).flatten()


@graph
def transposed_matmul(call: Call, a: Handle, b: Handle, *, left: bool, right: bool) -> Handle:
    return paddle.matmul(a, b, left, right)


@graph
def add_rows(call: Call, x: Handle, positions: Handle, rows: Handle) -> Handle:
    return paddle.scatter_nd_add(x, positions.unsqueeze(1), rows)


@graph
def gradient_only(call: Call, x: Handle) -> Handle:
    return x - plain.detach(call, x)


graph.limits |= dict.fromkeys(
    ("softmax_cross_entropy", "gradient_only", "transposed_matmul"), always
)


@graph
def conv2d(
    call: Call,
    x: Handle,
    weight: Handle,
    bias: Handle = None,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Handle:
    if call.inputs[0].dtype != "float32" or plain.has_empty_windows(call):
        window = {"stride": stride, "padding": padding, "dilation": dilation}
        return plain.conv2d(call, x, weight, bias, **window, groups=groups)
    y = onednn.choose(
        plain.kernels.conv2d(x, weight, stride, padding, "EXPLICIT", dilation, groups, "NCHW")
    )
    return y if bias is None else y + plain.per_feature(bias, y)


def _batch_norm_with_statistics(
    call: Call, x: Handle, *per_channel: Handle, eps: float, momentum: float
) -> Handle:
    """Take the statistics from the kernel, which saves two passes over `x`."""
    weight, bias, *running = per_channel
    scratch = [paddle.zeros(weight.shape), paddle.zeros(weight.shape)]
    # F.batch_norm does not return the batch's statistics.
    y, *statistics, _ = plain.kernels.batch_norm(
        x, *scratch, weight, bias, False, 0.0, eps, "NCHW", False, False
    )
    # At momentum 0 the running statistics are the batch's. A static program blends them into
    # memory that it never cleared, but oneDNN saves the same two for its backward pass.
    mean, variance = statistics[:2] if paddle.in_dynamic_mode() else statistics[2:]
    mean.stop_gradient = variance.stop_gradient = True
    plain.update_statistics(call, running, mean, variance, momentum)
    return y


eager.table["batch_norm_train"] = plain.with_any_gradients(_batch_norm_with_statistics)


@graph
def batch_norm_train(call: Call, *operands: Handle, **attrs: float) -> Handle:
    if _suits_onednn(call):
        return onednn.choose(_batch_norm_with_statistics(call, *operands, **attrs))
    return plain.batch_norm_train(call, *operands, **attrs)


def _on_onednn(lower: Callable[..., Handle]) -> Callable[..., Handle]:
    def chosen(call: Call, x: Handle) -> Handle:
        y = lower(call, x)
        return onednn.choose(y) if _suits_onednn(call) else y

    return chosen


for _name in ("silu", "hardswish", "gelu"):
    graph.table[_name] = _on_onednn(graph.table[_name])
