"""Random numbers for dropout and the like, with the same bits on every backend and device.

Each number is a pure function of the seed, the step, the name of the draw, and its position in the
global batch. For a large tensor, the host makes only a few keys, and the graph hashes them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unitrain import ops
from unitrain.ops.linalg import transposed_matmul
from unitrain.ops.spec import Array, Shape
from unitrain.ops.tensors import Tensor
from unitrain.utils.seeding import generator

# Up to this many numbers for a sample, sending them costs less than the hash's ops.
_MOST_FROM_HOST = 4096
# Two factors and an offset, with so few bits that no step of the hash rounds in float32.
_KEY_LEVELS = np.array([[2**11], [2**11], [2**22]], np.float32)


@dataclass(frozen=True)
class RngKey:
    """Says which numbers one call of a compiled function gets."""

    seed: int = 0
    step: int = 0
    first_row: int = 0
    """Where the call's rows start in the global batch."""
    host_only: bool = False
    """Make all numbers on the host, as the runs of checkpoint format 1 do."""

    def uniform(self, shape: Shape, key: tuple[str, int]) -> Array:
        stream = generator(self.seed, "uniform", self.step, *key)
        # Each element takes one 64-bit word, so the rows before ours can be skipped by count.
        stream.bit_generator.advance(self.first_row * math.prod(shape[1:]))  # type: ignore[attr-defined]
        words = np.asarray(stream.bit_generator.random_raw(shape), dtype=np.uint64)
        return np.asarray((words >> np.uint64(40)).astype(np.float32) * np.float32(2.0**-24))

    def in_graph(self, shape: Shape, from_host: Callable[[Shape], Tensor]) -> Tensor:
        """Draw inside a compiled function. `from_host` brings in the result of `uniform`."""
        count = math.prod(shape[1:])
        rows = next((n for n in range(math.isqrt(count), 0, -1) if count % n == 0), 0)
        if self.host_only or count <= _MOST_FROM_HOST or rows <= len(_KEY_LEVELS):
            return from_host(shape)
        keys = from_host((shape[0], len(_KEY_LEVELS), rows + count // rows))
        return _hashed(ops.floor(keys * _KEY_LEVELS), rows).reshape(shape)


def _hashed(keys: Tensor, rows: int) -> Tensor:
    """Lay a sample out as a matrix, and hash the keys of each element's row and column.

    The hash is an inner product plus offsets, modulo 1. Any three of its numbers are independent.
    It uses float32 because cards have few fast kernels for integers.
    """
    a, b, row_offset = ops.split((keys[..., :rows] * (1 / _KEY_LEVELS)).transpose(1, 2), 1, axis=2)
    x, y, column_offset = ops.split(keys[..., rows:], 1, axis=1)
    column_offset = column_offset * 2.0**-22
    if transposed_matmul.is_available(a, x, left=False, right=False):
        # Only a CPU has this op, and there a matmul is exact, and takes fewer passes over memory.
        product = _inner_product([a, b], [x, y])
        offsets = _inner_product(
            [row_offset, ops.ones(a.shape)], [ops.ones(x.shape), column_offset]
        )
        return _fraction(_fraction(product) + offsets)
    return _fraction(_fraction(a * x + b * y) + row_offset + column_offset)


def _inner_product(columns: list[Tensor], rows: list[Tensor]) -> Tensor:
    return transposed_matmul(ops.concat(columns, 2), ops.concat(rows, 1), left=False, right=False)


def _fraction(x: Tensor) -> Tensor:
    return x - ops.floor(x)
