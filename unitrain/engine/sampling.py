"""Sampling large tensors on the device, so that a histogram needs no copy of them."""

import functools
from collections.abc import Mapping

import numpy as np

from unitrain import ops
from unitrain.backend import Backend
from unitrain.graph.function import Mode, compile
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.ops.tracking import Tracked

LARGE, SAMPLE = 65_536, 8192


@functools.lru_cache(maxsize=256)
def positions(size: int) -> Array:
    """Random, because a stride would keep meeting the same column, or position of a kernel."""
    return np.sort(np.random.default_rng(0).integers(size, size=SAMPLE))


def sample_of(x: Tensor) -> Tensor:
    """Return `SAMPLE` elements of `x`, followed by the sum of the squares of all."""
    squares = (x * x).sum().reshape((1,))
    return ops.concat([ops.take(x.reshape((-1,)), positions(x.size)), squares], 0)


class Sampler(Tracked):
    """Downloads small variables whole, and `sample_of` each large one."""

    def __init__(self, backend: Backend, mode: Mode) -> None:
        self._large: list[Tensor] = []
        self._sample = compile(lambda: [sample_of(x) for x in self._large], backend, mode)

    def __call__(self, variables: Mapping[str, Tensor]) -> dict[str, Array]:
        # The same list, so that the function is traced again only if its content differs.
        self._large[:] = [x for x in variables.values() if x.size > LARGE]
        samples = iter(self._sample() if self._large else ())
        return {n: (next(samples) if x.size > LARGE else x).numpy() for n, x in variables.items()}
