"""Random tensors. All are computed from `uniform`, so a seed gives the same on every backend."""

import math
from collections.abc import Sequence

from unitrain.ops.creation import cast, uniform
from unitrain.ops.elementwise import cos, log, sqrt
from unitrain.ops.tensors import Tensor


def rand(shape: Sequence[int]) -> Tensor:
    """Draw from [0, 1), as `uniform` does. The sizes may also be given one by one."""
    return uniform(shape)


def randn(shape: Sequence[int]) -> Tensor:
    """Draw from the standard normal distribution. Row `i` belongs to sample `i` of the batch."""
    # The Box-Muller transform. `abs` is for a kernel whose logarithm of 1 is not quite 0.
    radius = sqrt(abs(2 * log(1 - uniform(shape))))
    return radius * cos(uniform(shape) * math.tau)


def bernoulli(p: Tensor) -> Tensor:
    """Draw 1.0 with each element's probability, and else 0.0."""
    return cast(uniform(p.shape) < p, "float32")
