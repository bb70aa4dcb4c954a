"""Each primitive op in Paddle's functions, which serve eager and static mode alike."""

import functools
import math
from collections.abc import Callable
from typing import Any

import paddle
import paddle.nn.functional as F  # noqa: N812

from unitrain.backend import Lowerings
from unitrain.backend.lowering import always
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spatial import Interpolation, Pair
from unitrain.ops.spec import DType, Shape
from unitrain_paddle import autodiff, ordering, recurrent

lowering = Lowerings("Paddle")
lowering.table |= ordering.lowering.table | recurrent.lowering.table
# For the few kernels without a public functional form. Their type stubs are out of date.
kernels: Any = paddle._C_ops
# Their signatures are private. On any other version, public functions take their place.
HAS_KNOWN_KERNELS = paddle.__version__.startswith(("3.2.", "3.3."))

_DIRECT = {
    **{
        name: getattr(paddle, name)
        for name in (
            *("abs", "exp", "log", "sqrt", "sin", "cos", "erf", "tanh", "ones_like"),
            *("add", "subtract", "multiply", "divide", "floor_divide", "maximum", "minimum"),
            *("equal", "less_equal", "logical_and", "logical_or", "logical_not", "matmul"),
            *("reshape", "argmax"),
        )
    },
    **{
        name: getattr(F, name)
        for name in ("relu", "relu6", "sigmoid", "silu", "gelu", "hardswish", "softmax")
    },
    "negative": paddle.neg,
    "power": paddle.pow,
    "less": paddle.less_than,
    "copy": paddle.assign,
}


def _direct(function: Callable[..., Any]) -> Callable[..., Handle]:
    return lambda call, *operands, **attrs: function(*operands, **attrs)


lowering.table.update({name: _direct(function) for name, function in _DIRECT.items()})


@lowering
def cast(call: Call, x: Handle, *, dtype: DType) -> Handle:
    y = paddle.cast(x, dtype)
    if "float" not in dtype:
        y.stop_gradient = True
    return y


@lowering
def where(call: Call, condition: Handle, *choices: Handle) -> Handle:
    shape = call.outputs[0].shape
    if any(map(is_symbolic, shape)):
        return paddle.where(condition, *choices)
    # Left to itself, the function broadcasts by adding zeros, in a dozen ops.
    operands = (x if tuple(x.shape) == shape else x.expand(shape) for x in (condition, *choices))
    return paddle.where(*operands)


@lowering
def detach(call: Call, x: Handle) -> Handle:
    y = x.detach() if paddle.in_dynamic_mode() else paddle.assign(x)
    y.stop_gradient = True
    return y


@lowering
def floor(call: Call, x: Handle) -> Handle:
    # Kunlun cards have no kernel for its gradient, which is zero.
    return paddle.floor(detach(call, x))


@lowering
def assign(call: Call, variable: Handle, value: Handle) -> None:
    paddle.assign(detach(call, value) if not value.stop_gradient else value, variable)


@lowering
def random_uniform(call: Call, *, shape: Shape) -> Handle:
    return paddle.rand(shape, "float32")


@lowering
def all_finite(call: Call, *xs: Handle) -> Handle:
    if paddle.is_compiled_with_xpu():
        # Second-generation Kunlun cards lack isfinite, and would send every gradient to the CPU.
        return paddle.logical_not(paddle.isnan(paddle.add_n([paddle.sum(x - x) for x in xs])))
    return paddle.all(paddle.stack([paddle.all(paddle.isfinite(x)) for x in xs]))


def _summed(x: Handle) -> Handle:
    total = paddle.assign(x)
    paddle.distributed.all_reduce(total)
    return total


class _AllReduce(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Handle) -> Handle:
        return _summed(x)

    @staticmethod
    def backward(context: Any, gradient: Handle) -> Handle:
        return _summed(gradient)


@lowering
def all_reduce(call: Call, x: Handle) -> Handle:
    if not paddle.distributed.is_initialized():
        return paddle.assign(x)
    # Paddle's own all_reduce works in place, and autodiff silently passes it by.
    if x.stop_gradient:
        return _summed(x)
    if paddle.in_dynamic_mode():
        return _AllReduce.apply(x)
    return paddle.static.nn.static_pylayer(_summed, [x], _summed)


@lowering
def hardsigmoid(call: Call, x: Handle) -> Handle:
    return F.hardsigmoid(x, slope=1 / 6)


@lowering
def leaky_relu(call: Call, x: Handle, *, slope: float) -> Handle:
    return F.leaky_relu(x, slope)


@lowering
def log_softmax(call: Call, x: Handle, *, axis: int) -> Handle:
    # Paddle's own log_softmax kernel clips at -64.
    shifted = x - detach(call, paddle.max(x, axis, keepdim=True))
    return shifted - paddle.log(paddle.sum(paddle.exp(shifted), axis, keepdim=True))


@lowering
def reshape_to(call: Call, x: Handle, *free: Handle, shape: Shape) -> Handle:
    values = iter(free)
    return paddle.reshape(x, [next(values) if is_symbolic(size) else size for size in shape])


@lowering
def axis_size(call: Call, x: Handle, *, axis: int) -> Handle:
    return paddle.shape(x)[axis].astype("int64")


@lowering
def range_(call: Call, count: Handle, *, size: int) -> Handle:
    return paddle.arange(0, count, 1, "int64")


@lowering
def permute(call: Call, x: Handle, *, axes: tuple[int, ...]) -> Handle:
    return paddle.transpose(x, list(axes))


@lowering
def broadcast_to(call: Call, x: Handle, *, shape: Shape) -> Handle:
    return paddle.expand(x, shape)


@lowering
def concat(call: Call, *xs: Handle, axis: int) -> Handle:
    return paddle.concat(list(xs), axis)


@lowering
def slice_(call: Call, x: Handle, *, axis: int, start: int, stop: int, step: int) -> Handle:
    if step == 1:
        return paddle.slice(x, [axis], [start], [stop])
    return paddle.strided_slice(x, [axis], [start], [stop], [step])


@lowering
def take(call: Call, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return paddle.index_select(x, positions, axis)


@lowering
def take_along_axis(call: Call, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return paddle.take_along_axis(x, positions, axis, broadcast=False)


@lowering
def sum_(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    return paddle.sum(x, list(axes), keepdim=keepdims)


@lowering
def mean(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    return paddle.mean(x, list(axes), keepdim=keepdims)


@lowering
def max_(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    # paddle.max gives each of several equal maxima the whole gradient.
    return paddle.amax(x, list(axes), keepdim=keepdims)


@lowering
def linear(call: Call, x: Handle, weight: Handle, bias: Handle = None) -> Handle:
    y = paddle.matmul(x, weight, transpose_y=True)
    return y if bias is None else y + bias


@lowering
def bfloat16_matmul(call: Call, x: Handle, weight: Handle, *, transposed: bool) -> Handle:
    def times(x: Handle, transposed: bool) -> Handle:
        factor = weight if weight.dtype == x.dtype else paddle.cast(weight, x.dtype)
        return paddle.matmul(x, factor, transpose_y=transposed)

    if not paddle.in_dynamic_mode():
        # The builder repeats the cast for the backward pass.
        return times(x, transposed)
    y = times(x.detach(), transposed)
    return autodiff.attach_gradient([y], [x], lambda dys, _: [times(dys[0], not transposed)])[0]


@lowering
def bfloat16_take(call: Call, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return paddle.cast(take(call, x, positions, axis=axis), "float32")


@lowering
def after(call: Call, x: Handle, anchor: Handle) -> Handle:
    """A program that has one runs in program order, and Paddle's executor merges no ops."""
    return x


lowering.limits |= dict.fromkeys(("bfloat16_matmul", "bfloat16_take", "after"), always)


@lowering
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
    window = list(stride), list(padding), list(dilation)
    dtype = call.inputs[0].dtype
    if dtype != "float32" and 1 < groups == x.shape[1] and paddle.is_compiled_with_xpu():
        # Kunlun cards have the depthwise backward kernel in float32 alone.
        wide = [None if t is None else t.astype("float32") for t in (x, weight, bias)]
        return F.conv2d(*wide, *window, groups).astype(dtype)
    return F.conv2d(x, weight, bias, *window, groups)


def has_empty_windows(call: Call) -> bool:
    """Whether a window of a convolution lies wholly in its padding, where oneDNN may crash."""
    axes = zip(call.attrs["padding"], call.attrs["dilation"], call.inputs[1].shape[2:], strict=True)
    return any(padding > dilation * (size - 1) for padding, dilation, size in axes)


@lowering
def max_pool2d(call: Call, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair) -> Handle:
    window = list(kernel), list(stride), list(padding)
    if str(call.inputs[0].dtype) == "bfloat16" and paddle.is_compiled_with_xpu():
        # Kunlun cards do not pool in bfloat16.
        return F.max_pool2d(x.astype("float32"), *window).astype("bfloat16")
    return F.max_pool2d(x, *window)


@lowering
def avg_pool2d(call: Call, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair) -> Handle:
    return F.avg_pool2d(x, list(kernel), list(stride), list(padding), exclusive=False)


@lowering
def resize(call: Call, x: Handle, *, size: Pair, mode: Interpolation) -> Handle:
    return F.interpolate(x, list(size), mode=mode)


def per_feature(vector: Handle, x: Handle) -> Handle:
    """Line `vector` up with the second axis of `x`."""
    return vector.reshape([1, -1, *[1] * (x.ndim - 2)])


def with_any_gradients(norm: Callable[..., Handle]) -> Callable[..., Handle]:
    """Paddle's batch norm gives zeros if only one of the weight and the bias needs a gradient."""

    @functools.wraps(norm)
    def lower(call: Call, x: Handle, weight: Handle, bias: Handle, *rest: Any, **attrs: Any) -> Any:
        if weight.stop_gradient == bias.stop_gradient:
            return norm(call, x, weight, bias, *rest, **attrs)
        y = norm(call, x, paddle.ones(weight.shape), paddle.zeros(weight.shape), *rest, **attrs)
        return _scaled_and_shifted(y, weight, bias)

    return lower


def _scaled_and_shifted(y: Handle, weight: Handle, bias: Handle) -> Handle:
    weight, bias = (per_feature(vector, y).astype(y.dtype) for vector in (weight, bias))
    return y * weight + bias


@lowering
@with_any_gradients
def batch_norm(call: Call, x: Handle, *per_channel: Handle, eps: float) -> Handle:
    weight, bias, mean, variance = per_channel
    return F.batch_norm(x, mean, variance, weight, bias, training=False, epsilon=eps)


def batch_norm_with_moments(x: Handle, weight: Handle, bias: Handle, eps: float) -> list[Handle]:
    """Also return what the kernel saves for its backward pass: the mean and 1 / std.

    Its running variance is of no use: it is biased on CPU, and on cards it is whatever the vendor's
    library makes it.
    """
    if weight.stop_gradient != bias.stop_gradient:
        shape = weight.shape
        y, *moments = batch_norm_with_moments(x, paddle.ones(shape), paddle.zeros(shape), eps)
        return [_scaled_and_shifted(y, weight, bias), *moments]
    unused = paddle.empty(weight.shape), paddle.empty(weight.shape)
    results = kernels.batch_norm(x, *unused, weight, bias, False, 0.0, eps, "NCHW", False, False)
    y, _, _, mean, inverse_std, _ = results
    mean.stop_gradient = inverse_std.stop_gradient = True
    return [y, mean, inverse_std]


@lowering
def batch_norm_train(
    call: Call, x: Handle, *per_channel: Handle, eps: float, momentum: float
) -> Handle:
    if not HAS_KNOWN_KERNELS:
        return batch_norm_train_spelt_out(call, x, *per_channel, eps=eps, momentum=momentum)
    weight, bias, *running = per_channel
    y, mean, inverse_std = batch_norm_with_moments(x, weight, bias, eps)
    update_statistics(call, running, mean, inverse_std**-2 - eps, momentum)
    return y


@with_any_gradients
def batch_norm_train_spelt_out(
    call: Call, x: Handle, *per_channel: Handle, eps: float, momentum: float
) -> Handle:
    """The public function does not return the batch's statistics, so they are computed again."""
    weight, bias, *running = per_channel
    values = detach(call, x).astype("float32")
    mean = paddle.mean(values, [0, 2, 3], keepdim=True)
    variance = paddle.mean(paddle.square(values - mean), [0, 2, 3])
    update_statistics(call, running, mean.flatten(), variance, momentum)
    unused = [paddle.zeros(weight.shape), paddle.ones(weight.shape)]
    return F.batch_norm(x, *unused, weight, bias, training=True, epsilon=eps)


def update_statistics(
    call: Call, running: list[Handle], mean: Handle, biased_variance: Handle, momentum: float
) -> None:
    batch, _, height, width = call.inputs[0].shape
    count = batch * height * width
    shares = momentum, momentum * count / (count - 1)
    for buffer, value, share in zip(running, (mean, biased_variance), shares, strict=True):
        assign(call, buffer, buffer * (1 - momentum) + value * share)


@lowering
def layer_norm(call: Call, x: Handle, weight: Handle, bias: Handle, *, eps: float) -> Handle:
    if eps >= 1e-3:
        # Paddle refuses so large an epsilon. Shrinking x with its root gives the same result.
        x, eps = x * math.sqrt(1e-4 / eps), 1e-4
    return F.layer_norm(x, weight.shape, weight, bias, eps)


@lowering
def momentum_update(
    call: Call,
    parameter: Handle,
    velocity: Handle,
    gradient: Handle,
    lr: Handle,
    *,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> None:
    if not HAS_KNOWN_KERNELS:
        gradient = gradient + parameter * weight_decay if weight_decay else gradient
        moved = velocity * momentum + gradient
        direction = gradient + moved * momentum if nesterov else moved
        assign(call, parameter, parameter - direction * lr)
        assign(call, velocity, moved)
        return
    decay = ("l2_decay", weight_decay) if weight_decay else ("", 0.0)
    kernels.momentum_(
        parameter, gradient, velocity, lr, None, momentum, nesterov, *decay, False, 1.0
    )


@lowering
def adam_update(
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
    if not HAS_KNOWN_KERNELS:
        new_mean = mean * beta1 + gradient * (1 - beta1)
        new_square = square * beta2 + gradient * gradient * (1 - beta2)
        step = new_mean / (1 - powers[0]) / (paddle.sqrt(new_square / (1 - powers[1])) + eps)
        assign(call, parameter, parameter * (1 - lr * weight_decay) - step * lr)
        assign(call, mean, new_mean)
        assign(call, square, new_square)
        return
    tensors = parameter, gradient, lr, mean, square, None, *powers, None, None
    decay = 1.0, weight_decay, bool(weight_decay)
    # Not lazy, no master weights, the powers are advanced elsewhere, no AMSGrad.
    kernels.adamw_(*tensors, beta1, beta2, eps, *decay, False, 1000, False, True, False)
