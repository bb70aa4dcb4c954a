"""Histograms whose cost hardly grows with the tensor."""

from dataclasses import dataclass

import numpy as np

from unitrain.engine.sampling import SAMPLE, positions
from unitrain.ops.spec import Array

BUCKETS = 30


@dataclass(frozen=True)
class Histogram:
    """Of the finite values. Above `SAMPLE` of them, `counts` alone is estimated from a sample."""

    low: float
    high: float
    total: float
    squares: float
    counts: list[int]
    not_finite: int = 0

    @property
    def width(self) -> float:
        return (self.high - self.low) / len(self.counts)


def histogram_of(array: Array) -> Histogram:
    values, dropped = array.reshape(-1), 0
    if not values.size:
        return Histogram(0.0, 0.0, 0.0, 0.0, [0])
    # einsum, because BLAS would wake threads that compete with the framework's.
    squares = float(np.einsum("i,i", values, values))
    if not np.isfinite(squares):
        values = values[np.isfinite(values)].astype(np.float64)
        squares, dropped = float(np.square(values).sum()), array.size - values.size
        if not values.size:
            return Histogram(0.0, 0.0, 0.0, 0.0, [0], dropped)
    low, high, counts = float(values.min()), float(values.max()), [values.size]
    if high > low:
        sample = values if values.size <= SAMPLE else values[positions(values.size)]
        buckets = ((sample.astype(np.float64) - low) * (BUCKETS / (high - low))).astype(np.intp)
        found = np.bincount(np.minimum(buckets, BUCKETS - 1), minlength=BUCKETS)
        # Rounding the running total keeps the sum exact.
        counts = np.diff(found.cumsum() * values.size // sample.size, prepend=0).tolist()
    return Histogram(low, high, float(np.einsum("i->", values)), squares, counts, dropped)


def histogram_of_sample(array: Array, size: int) -> Histogram:
    """`array` is all `size` elements, or `sample_of` them. Then only `squares` is exact."""
    if array.size == size:
        return histogram_of(array)
    found = histogram_of(array[:-1])
    counts = np.diff(np.cumsum(found.counts) * size // SAMPLE, prepend=0).tolist()
    total = found.total * size / SAMPLE
    return Histogram(found.low, found.high, total, float(array[-1]), counts, size - sum(counts))
