"""Each primitive op in PyTorch's functions, which serve eager and graph mode on every device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F  # noqa: N812

from unitrain.backend import Lowerings
from unitrain.backend.lowering import always
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spatial import Interpolation, Pair
from unitrain.ops.spec import DType, Shape
from unitrain_torch import ordering, recurrent

lowering = Lowerings("torch")
lowering.table |= ordering.lowering.table | recurrent.lowering.table

_DIRECT = {
    **{
        name: getattr(torch, name)
        for name in (
            *("negative", "abs", "exp", "log", "sqrt", "sin", "cos", "erf", "tanh", "floor"),
            *("add", "subtract", "multiply", "divide", "maximum", "minimum", "matmul"),
            *("less", "less_equal", "logical_and", "logical_or", "logical_not", "where"),
            *("ones_like", "detach", "relu", "sigmoid"),
        )
    },
    **{
        name: getattr(F, name)
        for name in (
            *("relu6", "silu", "gelu", "hardsigmoid", "hardswish"),
            *("linear", "conv2d"),
        )
    },
    "equal": torch.eq,
    "power": torch.pow,
    "copy": torch.clone,
}


def _direct(function: Callable[..., Any]) -> Callable[..., Handle]:
    return lambda call, *operands, **attrs: function(*operands, **attrs)


lowering.table.update({name: _direct(function) for name, function in _DIRECT.items()})


def random_uniform(device: Any, call: Call, *, shape: Shape) -> Handle:
    """No operand tells the device, so each table binds its own."""
    return torch.rand(shape, dtype=torch.float32, device=device)


@lowering
def cast(call: Call, x: Handle, *, dtype: DType) -> Handle:
    return x.to(getattr(torch, dtype), copy=True)


@lowering
def floor_divide(call: Call, a: Handle, b: Handle) -> Handle:
    # torch.floor_divide has no derivative.
    return torch.div(a, b, rounding_mode="floor")


@lowering
def assign(call: Call, variable: Handle, value: Handle) -> None:
    # Autograd refuses a backward pass after a write to anything that it has saved, even to running
    # statistics that it will not read. It does not see a write through `data`.
    variable.data.copy_(value.detach())


@lowering
def all_finite(call: Call, *xs: Handle) -> Handle:
    # The extremes take one pass, and carry any NaN. torch.isfinite takes four passes.
    extremes = [extreme for x in xs if x.numel() for extreme in torch.aminmax(x.detach())]
    return torch.isfinite(torch.stack(extremes) if extremes else xs[0]).all()


class _AllReduce(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Handle) -> Handle:
        return _summed(x)

    @staticmethod
    def backward(context: Any, gradient: Handle) -> Handle:
        return _summed(gradient)


def _summed(x: Handle) -> Handle:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


@lowering
def all_reduce(call: Call, x: Handle) -> Handle:
    return _AllReduce.apply(x) if dist.is_available() and dist.is_initialized() else x.clone()


@lowering
def leaky_relu(call: Call, x: Handle, *, slope: float) -> Handle:
    return F.leaky_relu(x, slope)


@lowering
def softmax(call: Call, x: Handle, *, axis: int) -> Handle:
    return torch.softmax(x, axis)


@lowering
def log_softmax(call: Call, x: Handle, *, axis: int) -> Handle:
    return torch.log_softmax(x, axis)


@lowering
def reshape(call: Call, x: Handle, *, shape: Shape) -> Handle:
    return x.reshape(call.outputs[0].shape)


@lowering
def reshape_to(call: Call, x: Handle, *free: Handle, shape: Shape) -> Handle:
    # Free sizes are known by the time of a call, so no tensor has to be read for them.
    return x.reshape(call.outputs[0].shape)


@lowering
def axis_size(call: Call, x: Handle, *, axis: int) -> Handle:
    return x.new_full((), x.shape[axis], dtype=torch.int64)


@lowering
def range_(call: Call, count: Handle, *, size: int) -> Handle:
    return torch.arange(call.outputs[0].shape[0], device=count.device)


@lowering
def permute(call: Call, x: Handle, *, axes: tuple[int, ...]) -> Handle:
    return x.permute(axes)


@lowering
def broadcast_to(call: Call, x: Handle, *, shape: Shape) -> Handle:
    return x.expand(call.outputs[0].shape)


@lowering
def concat(call: Call, *xs: Handle, axis: int) -> Handle:
    return torch.cat(xs, axis)


@lowering
def slice_(call: Call, x: Handle, *, axis: int, start: int, stop: int, step: int) -> Handle:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


@lowering
def take(call: Call, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return x.index_select(axis, positions)


@lowering
def bfloat16_take(call: Call, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return x.index_select(axis, positions).float()


class _Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Handle, weight: Handle) -> Handle:
        context.save_for_backward(weight)
        return x @ weight.to(x.dtype)

    @staticmethod
    def backward(context: Any, gradient: Handle) -> tuple[Handle, None]:
        (weight,) = context.saved_tensors
        return gradient @ weight.to(gradient.dtype).T, None


@lowering
def bfloat16_matmul(call: Call, x: Handle, weight: Handle, *, transposed: bool) -> Handle:
    return _Product.apply(x, weight.T if transposed else weight)


lowering.limits |= dict.fromkeys(("bfloat16_matmul", "bfloat16_take"), always)


@lowering
def take_along_axis(call: Call, x: Handle, positions: Handle, *, axis: int) -> Handle:
    return x.gather(axis, positions.long())


@lowering
def sum_(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    return x.sum(axes, keepdims, dtype=x.dtype)


@lowering
def mean(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    return x.mean(axes, keepdims)


@lowering
def max_(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    # torch.max gives one of several equal maxima the whole gradient.
    return x.amax(axes, keepdims)


@lowering
def argmax(call: Call, x: Handle, *, axis: int) -> Handle:
    return x.argmax(axis)


@lowering
def max_pool2d(call: Call, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair) -> Handle:
    return F.max_pool2d(x, kernel, stride, padding)


@lowering
def avg_pool2d(call: Call, x: Handle, *, kernel: Pair, stride: Pair, padding: Pair) -> Handle:
    return F.avg_pool2d(x, kernel, stride, padding)


@lowering
def resize(call: Call, x: Handle, *, size: Pair, mode: Interpolation) -> Handle:
    pairs = list(zip(x.shape[2:], size, strict=True))
    if mode != "nearest" or all(new in (old, 2 * old, 4 * old, 8 * old) for old, new in pairs):
        return F.interpolate(x, size, mode=mode)
    # The kernel finds each source in float32, which at other scales can round to the pixel before.
    for axis, (old, new) in enumerate(pairs, start=2):
        x = x.index_select(axis, torch.arange(new, device=x.device) * old // new)
    return x


def _batch_norm(x: Handle, *arguments: Any) -> Handle:
    if 1 not in x.shape:
        return F.batch_norm(x, *arguments)
    # An axis of size 1 may have any stride. With some, the CPU's backward kernel takes its operands
    # for channels last, and is wrong. Flattening resets the strides, and those of the gradient.
    return F.batch_norm(x.flatten().view(x.shape), *arguments).flatten().view(x.shape)


@lowering
def batch_norm(call: Call, x: Handle, *per_channel: Handle, eps: float) -> Handle:
    weight, bias, mean, variance = per_channel
    if mean.requires_grad or variance.requires_grad:
        # The kernel has no gradient for the statistics.
        weight, bias, mean, variance = (vector[:, None, None] for vector in per_channel)
        return ((x - mean) * torch.rsqrt(variance + eps) * weight + bias).to(x.dtype)
    return _batch_norm(x, mean, variance, weight, bias, False, 0.0, eps)


@lowering
def batch_norm_train(
    call: Call, x: Handle, *per_channel: Handle, eps: float, momentum: float
) -> Handle:
    weight, bias, mean, variance = per_channel
    return _batch_norm(x, mean, variance, weight, bias, True, momentum, eps)


@lowering
def layer_norm(call: Call, x: Handle, weight: Handle, bias: Handle, *, eps: float) -> Handle:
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
    gradient = gradient.add(parameter, alpha=weight_decay) if weight_decay else gradient
    torch.add(gradient, velocity, alpha=momentum, out=velocity)
    direction = gradient.add(velocity, alpha=momentum) if nesterov else velocity
    parameter.addcmul_(direction, lr, value=-1)


def in_float32(*betas: float) -> list[float]:
    """The powers that correct the bias are float32, where 1 - 0.999 is off by 1e-5 of itself."""
    return [float(np.float32(beta)) for beta in betas]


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
    beta1, beta2 = in_float32(beta1, beta2)
    mean.lerp_(gradient, 1 - beta1)
    square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    root = (square / (1 - powers[1])).sqrt_().add_(eps)
    if weight_decay:
        parameter.mul_(1 - lr * weight_decay)
    parameter.addcmul_(mean / root, lr / (1 - powers[0]), value=-1)
