"""Elementwise functions that are composed of others, so that no card needs a kernel for them."""

import math

from unitrain.ops.activations import softplus, tanh
from unitrain.ops.creation import cast
from unitrain.ops.elementwise import abs, exp, floor, log, sqrt, where
from unitrain.ops.tensors import Tensor


def rsqrt(x: Tensor) -> Tensor:
    """Compute 1 / sqrt(x)."""
    return 1 / sqrt(x)


def ceil(x: Tensor) -> Tensor:
    """Round up."""
    return -floor(-x) if x.dtype == "float32" else x


def round(x: Tensor) -> Tensor:
    """Round to the nearest whole number, and a half to the even one."""
    if x.dtype != "float32":
        return x
    below = floor(x)
    rest, is_odd = x.detach() - below, floor(below / 2) * 2 != below
    return where((rest > 0.5) | ((rest == 0.5) & is_odd), below + 1, below)


def sign(x: Tensor) -> Tensor:
    """Return -1, 0 or 1."""
    return cast(cast(x > 0, "int32") - cast(x < 0, "int32"), x.dtype)


def log1p(x: Tensor) -> Tensor:
    """Compute log(1 + x), also where the sum would round `x` away."""
    is_small = abs(x) < 0.05
    small = where(is_small, x, 0.0)
    series = small * (1 - small * (1 / 2 - small * (1 / 3 - small * (1 / 4 - small / 5))))
    return where(is_small, series, log(1 + x))


def expm1(x: Tensor) -> Tensor:
    """Compute exp(x) - 1, also where the difference would lose its digits."""
    is_small = abs(x) < 0.1
    small = where(is_small, x, 0.0)
    series = small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24 + small / 120))))
    return where(is_small, series, exp(x) - 1)


def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return log(x) / math.log(10)


def isnan(x: Tensor) -> Tensor:
    """Tell for each element whether it is NaN."""
    return ~(x <= math.inf)


def isinf(x: Tensor) -> Tensor:
    """Tell for each element whether it is infinite."""
    return abs(x) == math.inf


def isfinite(x: Tensor) -> Tensor:
    """Tell for each element whether it is neither infinite nor NaN."""
    return abs(x) < math.inf


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """Keep `x` above 0, and take alpha * (exp(x) - 1) elsewhere."""
    return where(x > 0, x, alpha * (exp(where(x > 0, 0.0, x)) - 1))


def mish(x: Tensor) -> Tensor:
    """Compute x * tanh(softplus(x))."""
    return x * tanh(softplus(x))


def logsigmoid(x: Tensor) -> Tensor:
    """Compute log(sigmoid(x)), without overflow."""
    return -softplus(-x)
