"""Activation functions."""

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten
from unitrain.ops.tensors import Tensor

for _name in ("sigmoid", "tanh", "silu", "hardswish", "hardsigmoid", "leaky_relu", "gelu"):
    aten(_name)(getattr(ops, _name))
aten("relu6")(ops.relu6)
aten("mish")(ops.mish)
aten("log_sigmoid")(ops.logsigmoid)
aten("_softmax")(lambda x, axis, half_to_float: ops.softmax(x, axis))
aten("_log_softmax")(lambda x, axis, half_to_float: ops.log_softmax(x, axis))


@aten("relu")
def relu(x: Tensor) -> Tensor:
    return ops.relu(x) if x.dtype == "float32" else ops.maximum(x, 0)


@aten("hardtanh")
def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clamp`, it passes no gradient at the bounds."""
    if (low, high) == (0, 6):
        return ops.relu6(x)
    return ops.where(x <= low, low, ops.where(x >= high, high, x))


@aten("softplus")
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


@aten("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    # The branch that is not taken must not overflow, or the gradient would be NaN.
    negative = alpha * ops.expm1(ops.where(x > 0, 0.0, x) * input_scale)
    return scale * ops.where(x > 0, x, negative)


aten("celu")(lambda x, alpha: elu(x, alpha, 1, 1 / alpha))
