"""Initialisers: functions from a shape and a random generator to an initial value."""

import math

import numpy as np

from unitrain.ops.spec import Array, Shape
from unitrain.ops.variables import Initializer


def zeros(shape: Shape, rng: np.random.Generator) -> Array:
    return np.zeros(shape, np.float32)


def ones(shape: Shape, rng: np.random.Generator) -> Array:
    return np.ones(shape, np.float32)


def uniform(bound: float) -> Initializer:
    """Draw evenly from [-bound, bound)."""
    return lambda shape, rng: rng.uniform(-bound, bound, shape)


def normal(std: float) -> Initializer:
    return lambda shape, rng: rng.standard_normal(shape, np.float32) * std


def he_normal(shape: Shape, rng: np.random.Generator) -> Array:
    """Keep the variance of gradients through ReLUs (He et al. 2015, by fan-out)."""
    fan_out = shape[0] * math.prod(shape[2:])
    return rng.standard_normal(shape, np.float32) * math.sqrt(2 / fan_out)
