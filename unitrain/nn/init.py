"""Initialisers: functions from a shape and a random generator to an initial value.

Those that end in `_` are PyTorch's, and take the variable. A random one only chooses its
initialiser, and `Module.init` then draws the value from the seed.
"""

import math
from statistics import NormalDist
from typing import TypeVar

import numpy as np

from unitrain.errors import require
from unitrain.ops.interpreter import shape_error
from unitrain.ops.spec import Array, Shape
from unitrain.ops.variables import Initializer, Variable

V = TypeVar("V", bound=Variable)


def zeros(shape: Shape, rng: np.random.Generator) -> Array:
    """Start every element at 0."""
    return np.zeros(shape, np.float32)


def ones(shape: Shape, rng: np.random.Generator) -> Array:
    """Start every element at 1."""
    return np.ones(shape, np.float32)


def uniform(bound: float) -> Initializer:
    """Draw evenly from [-bound, bound)."""
    return lambda shape, rng: rng.uniform(-bound, bound, shape)


def normal(std: float) -> Initializer:
    """Draw from a normal distribution with a mean of 0."""
    return lambda shape, rng: rng.standard_normal(shape, np.float32) * std


def he_normal(shape: Shape, rng: np.random.Generator) -> Array:
    """Keep the variance of gradients through ReLUs (He et al. 2015, by fan-out)."""
    fan_out = shape[0] * math.prod(shape[2:])
    return rng.standard_normal(shape, np.float32) * math.sqrt(2 / fan_out)


def constant_(tensor: V, val: float) -> V:
    """Set all elements to `val`."""
    tensor.set(np.full(tensor.shape, val))
    return tensor


def zeros_(tensor: V) -> V:
    """Set all elements to 0."""
    return constant_(tensor, 0)


def ones_(tensor: V) -> V:
    """Set all elements to 1."""
    return constant_(tensor, 1)


def uniform_(tensor: V, a: float = 0.0, b: float = 1.0) -> V:
    """Draw evenly from [a, b)."""
    tensor.reset(lambda shape, rng: rng.uniform(a, b, shape))
    return tensor


def normal_(tensor: V, mean: float = 0.0, std: float = 1.0) -> V:
    """Draw from a normal distribution."""
    tensor.reset(lambda shape, rng: rng.normal(mean, std, shape))
    return tensor


def trunc_normal_(
    tensor: V, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> V:
    """Draw from the part of a normal distribution between `a` and `b`."""
    distribution = NormalDist(mean, std)
    share = distribution.cdf(b) - distribution.cdf(a)
    require(share >= 1e-3, "trunc_normal_'s range", (a, b), f"nearer to the mean of {mean}")

    def draw(shape: Shape, rng: np.random.Generator) -> Array:
        values = np.full(shape, np.nan)
        while (outside := ~((a <= values) & (values <= b))).any():
            values[outside] = rng.normal(mean, std, outside.sum())
        return values

    tensor.reset(draw)
    return tensor


def xavier_uniform_(tensor: V, gain: float = 1.0) -> V:
    """Draw evenly, with a variance of 2 / (fan in + fan out) (Glorot and Bengio 2010)."""
    bound = gain * math.sqrt(6 / sum(_fans(tensor).values()))
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: V, gain: float = 1.0) -> V:
    """Like `xavier_uniform_`, from a normal distribution."""
    return normal_(tensor, std=gain * math.sqrt(2 / sum(_fans(tensor).values())))


def kaiming_uniform_(
    tensor: V, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> V:
    """Draw evenly, with the variance that `nonlinearity` keeps (He et al. 2015)."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: V, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> V:
    """Like `kaiming_uniform_`, from a normal distribution."""
    return normal_(tensor, std=_kaiming_std(tensor, a, mode, nonlinearity))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor on a standard deviation that makes up for an activation."""
    gains = dict.fromkeys(("linear", "conv1d", "conv2d", "conv3d", "sigmoid"), 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2)}
    gains["leaky_relu"] = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    require(nonlinearity in gains, "nonlinearity", repr(nonlinearity), f"one of {', '.join(gains)}")
    return gains[nonlinearity]


def _kaiming_std(tensor: Variable, slope: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    require(mode in fans, "mode", repr(mode), '"fan_in" or "fan_out"')
    return calculate_gain(nonlinearity, slope) / math.sqrt(fans[mode])


def _fans(tensor: Variable) -> dict[str, int]:
    if tensor.ndim < 2:
        raise shape_error(
            f"a weight of shape {tensor.shape} has no fan in.", "Use normal_ or zeros_ for vectors."
        )
    window = math.prod(tensor.shape[2:])
    return {"fan_in": tensor.shape[1] * window, "fan_out": tensor.shape[0] * window}
