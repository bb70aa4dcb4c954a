"""Random numbers for dropout and the like, which do not depend on the backend or the device."""

import math
from dataclasses import dataclass

import numpy as np

from unitrain.ops.spec import Array, Shape
from unitrain.utils.seeding import generator


@dataclass(frozen=True)
class Draws:
    """Says which numbers one call of a compiled function gets."""

    seed: int = 0
    step: int = 0
    first_row: int = 0
    """Where the call's rows start in the global batch."""

    def uniform(self, shape: Shape, key: tuple[str, int]) -> Array:
        stream = generator(self.seed, "uniform", self.step, *key)
        # Each element takes one 64-bit word, so the rows before ours can be skipped by count.
        stream.bit_generator.advance(self.first_row * math.prod(shape[1:]))  # type: ignore[attr-defined]
        words = np.asarray(stream.bit_generator.random_raw(shape), dtype=np.uint64)
        return np.asarray((words >> np.uint64(40)).astype(np.float32) * np.float32(2.0**-24))
