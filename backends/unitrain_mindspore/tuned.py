"""Faster lowerings for the CPU. Exports keep to those of cpu.py, which other runtimes know too."""

import math
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import ops

from unitrain.backend import Lowerings
from unitrain.backend.lowering import always
from unitrain.ops.interpreter import Handle
from unitrain.ops.spatial import Pair
from unitrain.ops.spec import Array, Shape
from unitrain_mindspore import cpu, fused, lean, winograd
from unitrain_mindspore import lowering as plain
from unitrain_mindspore.builder import Builder, cached
from unitrain_mindspore.instruction_set import cuts_patches

VERSIONS = ("2.10.0",)

eager = Lowerings("MindSpore", cpu.lowering)
graph = Lowerings("MindSpore", cpu.lowering)
graph.table |= lean.lowering.table
# A branch costs a graph more time than joining up to this many elements does.
LARGEST_FLAT_UPDATE = 1 << 15
graph.adopt(fused.kernels, momentum_update_many=lambda call: not call.attrs["nesterov"])

# From this many elements on, a matmul finds what is not finite faster than IsFinite.
_LARGE = 1 << 14


@eager
@graph
def all_finite(b: Builder, *xs: Handle) -> Handle:
    def condensed(x: Handle, shape: Shape) -> Handle:
        """Multiply the rows with zeros, which gives NaN for a row that is not finite."""
        if len(shape) < 2 or math.prod(shape) < _LARGE:
            return x
        zeros = b.constant(np.zeros((math.prod(shape[1:]), 1), np.float32))
        return b(cached(ops.MatMul), b(cached(ops.Reshape), x, (shape[0], -1)), zeros)

    if isinstance(xs[0], ms.Tensor):
        # In eager mode NumPy can read the same memory, at a tenth of the cost of launching ops.
        return b.constant(np.array(all(np.isfinite(x.asnumpy()).all() for x in xs)))
    parts = map(condensed, xs, (spec.shape for spec in b.call.inputs))
    vectors = [b(cached(ops.Reshape), x, (-1,)) for x in parts]
    joined = plain.concat(b, *vectors, axis=0) if len(xs) > 1 else vectors[0]
    return b(cached(ops.ReduceAll), b(cached(ops.IsFinite), joined), ())


@eager
@graph
def max_pool2d_(b: Builder, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair) -> Handle:
    shape, dtype = list(b.call.inputs[0].shape), b.call.inputs[0].dtype
    for axis, width in zip((2, 3), padding, strict=True):
        if width:
            # Joining borders on takes a quarter of the time of Pad.
            border = b.constant(np.full([*shape[:axis], width, *shape[axis + 1 :]], -np.inf, dtype))
            x = plain.concat(b, border, x, border, axis=axis)
            shape[axis] += 2 * width
    # MaxPool's backward pass pools again, in a reference kernel; this takes a third of the time.
    return b(cached(ops.MaxPoolWithArgmax, kernel, stride, "valid"), x, pick=0)


class _ReLU6(ms.nn.Cell):  # type: ignore[misc]
    """Mends the kernel's slope at 6 without Select, which takes ten times as long as the kernel."""

    def __init__(self) -> None:
        # A private op, so it is imported only on the versions that are tuned for.
        from mindspore.ops.operations._grad_ops import ReLU6Grad

        super().__init__()
        self.clip, self.clip_gradient = ops.ReLU6(), ReLU6Grad()
        # In float32 this takes 6, and no smaller number, above 6.
        self.nudge = ms.Tensor(np.float32(1 + 2**-23))

    def construct(self, x: Handle) -> Handle:
        return self.clip(x)

    def bprop(self, x: Handle, y: Handle, gradient: Handle) -> tuple[Handle]:
        return (self.clip_gradient(gradient, y * self.nudge),)


@graph
def relu6(b: Builder, x: Handle) -> Handle:
    return b(cached(_ReLU6), x)


@graph
def transposed_matmul(b: Builder, x: Handle, y: Handle, *, left: bool, right: bool) -> Handle:
    kernel = ops.MatMul if b.call.inputs[0].ndim == 2 else ops.BatchMatMul
    return b(cached(kernel, left, right), x, y)


@graph
def add_rows(b: Builder, x: Handle, positions: Handle, rows: Handle) -> Handle:
    return b(cached(ops.TensorScatterAdd), x, plain.reshape(b, positions, shape=(-1, 1)), rows)


@graph
def gradient_only(b: Builder, x: Handle) -> Handle:
    return b(cached(ops.Sub), x, b(ops.stop_gradient, x))


graph.limits |= dict.fromkeys(("gradient_only", "transposed_matmul"), always)


@graph
def conv2d(b: Builder, x: Handle, weight: Handle, bias: Handle = None, **attrs: Any) -> Handle:
    """The kernel unfolds its input in scalar code, once for each tap of the filter.

    Winograd's algorithm needs no unfolding. Otherwise, with few channels, only a filter's columns
    are unfolded, and its rows are left to a matmul with a band matrix.
    """
    ((_, channels, height, _), dtype), ((filters, _, tall, _), _) = b.call.inputs[:2]
    is_usual = dtype == "float32" and tall > 1 and attrs["stride"] == attrs["dilation"] == (1, 1)
    # The bands' arithmetic grows with the height. These limits are measured.
    is_narrow = filters <= channels <= 64 and 8 <= height <= min(2 * channels, 48)
    if winograd.applies(b.call) and winograd.is_faster(b.call):
        y = winograd.conv2d(b, x, weight, attrs["padding"])
    elif is_usual and 1 < channels == filters == attrs["groups"] and 20 <= height <= 64:
        y = _depthwise_by_rows(b, x, weight, attrs["padding"])
    elif is_usual and attrs["groups"] == 1 and is_narrow:
        y = _dense_by_rows(b, x, weight, attrs["padding"])
    elif cuts_patches(b.call):
        y = _by_patches(b, x, weight)
    else:
        y = plain.conv2d(b, x, weight, **attrs)
    return y if bias is None else b(cached(ops.BiasAdd), y, bias)


def _by_patches(b: Builder, x: Handle, weight: Handle) -> Handle:
    batch, filters, rows, columns = b.call.outputs[0].shape
    _, channels, tall, wide = b.call.inputs[1].shape
    x = plain.reshape(b, x, shape=(batch, channels, rows, tall, columns, wide))
    x = plain.permute(b, x, axes=(0, 2, 4, 1, 3, 5))
    factors = (plain.reshape(b, each, shape=(-1, channels * tall * wide)) for each in (x, weight))
    y = plain.reshape(b, plain.linear(b, *factors), shape=(batch, rows, columns, filters))
    return plain.permute(b, y, axes=(0, 3, 1, 2))


def _bands(b: Builder, padding: Pair) -> Array:
    """Return 1 where an output row takes a row of the filter times an input row, in that order."""
    (_, _, height, _), (_, _, tall, _) = (spec.shape for spec in b.call.inputs[:2])
    rows, taps, sources = np.ogrid[: b.call.outputs[0].shape[2], :tall, :height]
    return np.asarray(rows + taps - padding[0] == sources, np.float32)


def _along_rows(b: Builder, x: Handle, weight: Handle, count: int, pad: int, groups: int) -> Handle:
    window = 1, b.call.inputs[1].shape[3]
    return b(cached(ops.Conv2D, count, window, 1, "pad", (0, 0, pad, pad), 1, 1, groups), x, weight)


def _depthwise_by_rows(b: Builder, x: Handle, weight: Handle, padding: Pair) -> Handle:
    """The rows of a channel become the channels of a group."""
    (batch, channels, height, width), (*_, tall, wide) = (spec.shape for spec in b.call.inputs[:2])
    shape, reshape = b.call.outputs[0].shape, cached(ops.Reshape)
    places = np.einsum("rts,ab->tarsb", _bands(b, padding), np.eye(wide, dtype=np.float32))
    taps = b(reshape, weight, (channels, tall * wide))
    bands = b(cached(ops.MatMul), taps, b.constant(places.reshape(tall * wide, -1)))
    bands = b(reshape, bands, (channels * shape[2], height, 1, wide))
    rows = b(reshape, x, (batch, channels * height, 1, width))
    return b(reshape, _along_rows(b, rows, bands, channels * shape[2], padding[1], channels), shape)


def _dense_by_rows(b: Builder, x: Handle, weight: Handle, padding: Pair) -> Handle:
    """Each row of a filter becomes a filter, and a second convolution adds up their results."""
    (batch, _, height, _), (filters, channels, tall, wide) = (s.shape for s in b.call.inputs[:2])
    shape, reshape = b.call.outputs[0].shape, cached(ops.Reshape)
    split = b(cached(ops.Transpose), weight, (0, 2, 1, 3))
    split = b(reshape, split, (filters * tall, channels, 1, wide))
    parts = _along_rows(b, x, split, filters * tall, padding[1], 1)
    parts = b(reshape, parts, (batch * filters, tall * height, 1, shape[3]))
    bands = b.constant(_bands(b, padding).reshape(shape[2], -1, 1, 1))
    return b(reshape, b(cached(ops.Conv2D, shape[2], 1), parts, bands), shape)
