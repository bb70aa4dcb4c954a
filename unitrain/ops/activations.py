"""Activation functions and dropout."""

import math
from typing import Literal, get_args

from unitrain.errors import ConfigError, require
from unitrain.ops.creation import cast, uniform
from unitrain.ops.elementwise import exp, log, unary, where
from unitrain.ops.primitive import Primitive, normalize_axis
from unitrain.ops.shapes import ones
from unitrain.ops.tensors import Tensor

GeluForm = Literal["none", "tanh"]

relu = unary("relu", "Compute max(x, 0).")
relu6 = unary("relu6", "Compute min(max(x, 0), 6).")
sigmoid = unary("sigmoid", "Compute 1 / (1 + exp(-x)).")
tanh = unary("tanh", "Return the hyperbolic tangent.")
silu = unary("silu", "Compute x * sigmoid(x), which is also called swish.")
hardsigmoid = unary("hardsigmoid", "Compute relu6(x + 3) / 6.")
hardswish = unary("hardswish", "Compute x * relu6(x + 3) / 6.")
_gelu = unary("gelu", "The exact form of `gelu`.")

_LEAKY_RELU = Primitive("leaky_relu", lambda x, *, slope: x)
_SOFTMAX = Primitive("softmax", lambda x, *, axis: x)
_LOG_SOFTMAX = Primitive("log_softmax", lambda x, *, axis: x)


def gelu(x: Tensor, approximate: GeluForm = "none") -> Tensor:
    """Return the exact GELU, or with `approximate="tanh"` the form that GPT-2 uses."""
    if checked_gelu_form(approximate) == "none":
        return _gelu(x)
    x = cast(x, "float32")
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which keeps its digits for a negative x.
    return x * sigmoid(x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi))


def checked_gelu_form(form: GeluForm) -> GeluForm:
    require(form in get_args(GeluForm), "GELU's approximate", repr(form), '"none" or "tanh"')
    return form


def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Keep `x` above 0, and take `negative_slope * x` elsewhere."""
    return _LEAKY_RELU(cast(x, "float32"), slope=float(negative_slope))


def softplus(x: Tensor) -> Tensor:
    """Compute log(1 + exp(x)), without overflow."""
    # With relu and abs, the gradient at 0 would be 0 and not a half.
    positive = x > 0
    return where(positive, x, 0.0) + log(1 + exp(where(positive, -x, x)))


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Turn logits into probabilities that add up to 1 along `axis`."""
    return _SOFTMAX(cast(x, "float32"), axis=normalize_axis(axis, x.ndim))


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Compute log(softmax(x)) along `axis`, without overflow."""
    return _LOG_SOFTMAX(cast(x, "float32"), axis=normalize_axis(axis, x.ndim))


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element with probability `p`, and scale the rest so that the mean stays."""
    if not 0 <= p < 1:
        raise ConfigError(f"The dropout probability is {p}.", "Use one from 0 to below 1.")
    if p == 0 or not training:
        return x
    return x * (cast(uniform(x.shape) >= p, "float32") * (1 / (1 - p)))


def dropout2d(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Like `dropout`, for whole channels of (batch, channels, ...)."""
    if not training:
        return x
    return x * dropout(ones((*x.shape[:2], *[1] * (x.ndim - 2))), p)
