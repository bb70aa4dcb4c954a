"""Each primitive op in MindSpore's ops. `mint` is avoided: it lacks most CPU kernels."""

import math
from collections.abc import Callable
from typing import Any

from mindspore import get_current_device, ops
from mindspore.communication import GlobalComm
from mindspore.ops.operations._sequence_ops import TensorToScalar

from unitrain.backend import Lowerings
from unitrain.backend.lowering import always
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.interpreter import Handle
from unitrain.ops.spatial import Interpolation, Pair
from unitrain.ops.spec import DType, Shape
from unitrain_mindspore import bfloat16, ordering, recurrent
from unitrain_mindspore.builder import DTYPES, Builder, cached

lowering = Lowerings("MindSpore")
lowering.table |= ordering.lowering.table | recurrent.lowering.table
lowering.adopt(bfloat16.lowering, **bfloat16.lowering.limits)

_LOWEST = {"float32": -3.4028234e38, "bfloat16": -3.3895313e38, "float16": -65504.0}
_DIRECT = {
    "negative": ops.Neg(),
    "abs": ops.Abs(),
    "exp": ops.Exp(),
    "log": ops.Log(),
    "sqrt": ops.Sqrt(),
    "sin": ops.Sin(),
    "cos": ops.Cos(),
    "erf": ops.Erf(),
    "floor": ops.Floor(),
    "add": ops.Add(),
    "subtract": ops.Sub(),
    "multiply": ops.Mul(),
    "divide": ops.RealDiv(),
    "floor_divide": ops.FloorDiv(),
    "power": ops.Pow(),
    "maximum": ops.Maximum(),
    "minimum": ops.Minimum(),
    "equal": ops.Equal(),
    "less": ops.Less(),
    "less_equal": ops.LessEqual(),
    "logical_and": ops.LogicalAnd(),
    "logical_or": ops.LogicalOr(),
    "logical_not": ops.LogicalNot(),
    "where": ops.Select(),
    "relu": ops.ReLU(),
    "relu6": ops.ReLU6(),
    "sigmoid": ops.Sigmoid(),
    "tanh": ops.Tanh(),
    "silu": ops.silu,
    "hardsigmoid": ops.HSigmoid(),
    "hardswish": ops.HSwish(),
    "ones_like": ops.OnesLike(),
    "detach": ops.stop_gradient,
    "assign": ops.Assign(),
}


def _direct(op: Callable[..., Any]) -> Callable[..., Handle]:
    return lambda b, *operands: b(op, *operands)


lowering.table.update({name: _direct(op) for name, op in _DIRECT.items()})


@lowering
def copy(b: Builder, x: Handle) -> Handle:
    return b(ops.deepcopy, x)


@lowering
def cast(b: Builder, x: Handle, *, dtype: DType) -> Handle:
    if b.call.inputs[0].dtype == "bfloat16":
        return bfloat16.cast_from(b, x, dtype)
    # MindSpore would pass a gradient on through integers.
    return b(cached(ops.Cast), x if "float" in dtype else b(ops.stop_gradient, x), DTYPES[dtype])


@lowering
def after(b: Builder, x: Handle, anchor: Handle) -> Handle:
    return b(ops.depend, x, b(ops.stop_gradient, anchor))


lowering.limits["after"] = always


def _rand(shape: Shape, seed: int | None) -> Handle:
    return ops.rand(shape, seed=seed)


@lowering
def random_uniform(b: Builder, *, shape: Shape) -> Handle:
    return b(_rand, shape, b.own_seed())


@lowering
def all_finite(b: Builder, *xs: Handle) -> Handle:
    flags = [b(cached(ops.ReduceAll), b(cached(ops.IsFinite), x), ()) for x in xs]
    return b(cached(ops.ReduceAll), b(cached(ops.Stack), tuple(flags)), ())


@lowering
def all_reduce(b: Builder, x: Handle) -> Handle:
    return b(ops.AllReduce(), x) if GlobalComm.INITED else copy(b, x)


@lowering
def gelu(b: Builder, x: Handle) -> Handle:
    # The GeLU primitive is the tanh approximation.
    share = b(cached(ops.Erf), b(cached(ops.Mul), x, b.scalar(math.sqrt(0.5))))
    half = b(cached(ops.Mul), x, b.scalar(0.5))
    return b(cached(ops.Mul), half, b(cached(ops.Add), share, b.scalar(1)))


@lowering
def leaky_relu(b: Builder, x: Handle, *, slope: float) -> Handle:
    positive = b(cached(ops.Greater), x, b.scalar(0))
    return b(cached(ops.Select), positive, x, b(cached(ops.Mul), x, b.scalar(slope)))


@lowering
def softmax(b: Builder, x: Handle, *, axis: int) -> Handle:
    return b(cached(ops.Softmax, axis), x)


@lowering
def log_softmax(b: Builder, x: Handle, *, axis: int) -> Handle:
    return b(cached(ops.LogSoftmax, axis), x)


@lowering
def reshape(b: Builder, x: Handle, *, shape: Shape) -> Handle:
    return b(cached(ops.Reshape), x, shape)


@lowering
def reshape_to(b: Builder, x: Handle, *free: Handle, shape: Shape) -> Handle:
    values = (b(cached(TensorToScalar), size) for size in free)
    sizes = tuple(next(values) if is_symbolic(size) else size for size in shape)
    return b(cached(ops.Reshape), x, sizes)


@lowering
def axis_size(b: Builder, x: Handle, *, axis: int) -> Handle:
    return b(cached(ops.ScalarToTensor), b(cached(ops.Shape), x, pick=axis), DTYPES["int64"])


@lowering
def range_(b: Builder, count: Handle, *, size: int) -> Handle:
    return b(cached(ops.Range), 0, b(cached(TensorToScalar), count), 1)


@lowering
def permute(b: Builder, x: Handle, *, axes: tuple[int, ...]) -> Handle:
    return b(cached(ops.Transpose), x, axes)


@lowering
def broadcast_to(b: Builder, x: Handle, *, shape: Shape) -> Handle:
    return b(cached(ops.BroadcastTo, shape), x)


@lowering
def concat(b: Builder, *xs: Handle, axis: int) -> Handle:
    return b(cached(ops.Concat, axis), xs)


@lowering
def slice_(b: Builder, x: Handle, *, axis: int, start: int, stop: int, step: int) -> Handle:
    # The masks take the earlier axes whole, whatever their sizes.
    whole = (1 << axis) - 1
    op = cached(ops.StridedSlice, begin_mask=whole, end_mask=whole)
    return b(op, x, (0,) * axis + (start,), (0,) * axis + (stop,), (1,) * axis + (step,))


@lowering
def take(b: Builder, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return b(cached(ops.Gather), x, positions, axis)


@lowering
def take_along_axis(b: Builder, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return b(cached(ops.GatherD), x, axis, positions)


@lowering
def sum_(b: Builder, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    return b(cached(ops.ReduceSum, keepdims), x, axes)


@lowering
def mean(b: Builder, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    return b(cached(ops.ReduceMean, keepdims), x, axes)


@lowering
def max_(b: Builder, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    return b(cached(ops.ReduceMax, keepdims), x, axes)


@lowering
def argmax(b: Builder, x: Handle, *, axis: int) -> Handle:
    return b(cached(ops.Argmax, axis, DTYPES["int64"]), x)


@lowering
def matmul(b: Builder, x: Handle, y: Handle) -> Handle:
    return b(cached(ops.MatMul if b.call.inputs[0].ndim == 2 else ops.BatchMatMul), x, y)


@lowering
def linear(b: Builder, x: Handle, weight: Handle, bias: Handle = None) -> Handle:
    y = b(cached(ops.MatMul, transpose_b=True), x, weight)
    return y if bias is None else b(cached(ops.BiasAdd), y, bias)


@lowering
def conv2d(
    b: Builder,
    x: Handle,
    weight: Handle,
    bias: Handle = None,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Handle:
    shape = b.call.inputs[1].shape
    pad = (padding[0], padding[0], padding[1], padding[1])
    window = shape[2:], 1, "pad", pad, stride, dilation
    depthwise = shape[:2] == (groups, 1)
    if groups > 1 and not depthwise and get_current_device().device_target == "Ascend":
        # Ascend's Conv2D is documented to take groups only if each has one channel, in and out.
        op, filters = cached(ops.Conv2D, shape[0] // groups, *window), shape[0] // groups
        parts = [
            b(op, _part(b, x, 1, group, shape[1]), _part(b, weight, 0, group, filters))
            for group in range(groups)
        ]
        y = concat(b, *parts, axis=1)
    else:
        y = b(cached(ops.Conv2D, shape[0], *window, groups), x, weight)
    return y if bias is None else b(cached(ops.BiasAdd), y, bias)


def _part(b: Builder, x: Handle, axis: int, number: int, size: int) -> Handle:
    return slice_(b, x, axis=axis, start=number * size, stop=(number + 1) * size, step=1)


def _pad(b: Builder, x: Handle, padding: Pair, value: float) -> Handle:
    """The pooling primitives know only "same" padding, which picks other windows."""
    if padding == (0, 0):
        return x
    return b(ops.pad, x, (padding[1], padding[1], padding[0], padding[0]), "constant", value)


@lowering
def max_pool2d(
    b: Builder, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair, within: str = ""
) -> Handle:
    """The padding stays `within` a type's range, by default that of `x`, or it would overflow."""
    lowest = _LOWEST[within or b.call.inputs[0].dtype]
    return b(cached(ops.MaxPool, kernel, stride, "valid"), _pad(b, x, padding, lowest))


@lowering
def avg_pool2d(b: Builder, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair) -> Handle:
    return b(cached(ops.AvgPool, kernel, stride, "valid"), _pad(b, x, padding, 0.0))


@lowering
def resize(b: Builder, x: Handle, *, size: Pair, mode: Interpolation) -> Handle:
    # ops.interpolate exports with a dynamic batch, but then fails to load.
    if mode == "nearest":
        return b(cached(ops.ResizeNearestNeighborV2), x, size)
    return b(cached(ops.ResizeBilinearV2, half_pixel_centers=True), x, size)


@lowering
def batch_norm(b: Builder, x: Handle, *per_channel: Handle, eps: float) -> Handle:
    return b(cached(ops.BatchNorm, False, eps), x, *per_channel, pick=0)


@lowering
def batch_norm_train(
    b: Builder, x: Handle, *per_channel: Handle, eps: float, momentum: float
) -> Handle:
    # Unlike nn.BatchNorm2d's, the primitive's momentum weights the new value, as ours does.
    return b(cached(ops.BatchNorm, True, eps, momentum), x, *per_channel, pick=0)


@lowering
def layer_norm(b: Builder, x: Handle, weight: Handle, bias: Handle, *, eps: float) -> Handle:
    return b(cached(ops.LayerNorm, 1, 1, eps), x, weight, bias, pick=0)


def with_decay(b: Builder, gradient: Handle, parameter: Handle, decay: float) -> Handle:
    if not decay:
        return gradient
    return b(cached(ops.Add), gradient, b(cached(ops.Mul), parameter, b.scalar(decay)))


@lowering
def momentum_update(
    b: Builder,
    parameter: Handle,
    velocity: Handle,
    gradient: Handle,
    lr: Handle,
    *,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> None:
    gradient = with_decay(b, gradient, parameter, weight_decay)
    op = cached(ops.ApplyMomentum, use_nesterov=nesterov)
    b(op, parameter, velocity, lr, gradient, b.scalar(momentum))


@lowering
def adam_update(
    b: Builder,
    parameter: Handle,
    mean: Handle,
    square: Handle,
    gradient: Handle,
    lr: Handle,
    beta1_power: Handle,
    beta2_power: Handle,
    *,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    # AdamWeightDecay has no bias correction, so the decay is applied by hand before Adam.
    multiply, subtract = cached(ops.Mul), cached(ops.Sub)
    if weight_decay:
        kept = b(subtract, b.scalar(1), b(multiply, lr, b.scalar(weight_decay)))
        b(cached(ops.Assign), parameter, b(multiply, parameter, kept))
    # Adam adds its epsilon before the bias correction; scaled so, it acts as if added after.
    correction = b(cached(ops.Sqrt), b(subtract, b.scalar(1), beta2_power))
    settings = b.scalar(beta1), b.scalar(beta2), b(multiply, correction, b.scalar(eps))
    b(cached(ops.Adam), parameter, mean, square, beta1_power, beta2_power, lr, *settings, gradient)
