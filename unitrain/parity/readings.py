"""What one side reports: a sketch of each tensor, and how far rounding moves it there.

A sketch is a fixed random projection of 4 kB. It is linear and every element enters it, so the
distance of two sketches is that of the tensors to within a few percent, wherever they differ.
"""

import functools
import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from unitrain.graph.rng import RngKey
from unitrain.ops.spec import Array, Shape
from unitrain.utils.seeding import generator

# Primes, so that no axis of a tensor lines up with them.
_COLUMNS, _PERIOD = 127, 65521
_MIXES = 4
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Sketch:
    values: Array
    """The finite elements. A small tensor is kept whole."""
    pattern: int = 0
    """A checksum of where the NaNs and the infinities are; 0 if there are none."""

    @classmethod
    def of(cls, tensor: Array) -> "Sketch":
        flat = tensor.reshape(-1)
        with np.errstate(invalid="ignore"):
            values = _project(flat)
        if np.isfinite(values).all():
            return cls(values)
        kinds = np.isnan(flat) + 2 * np.isinf(flat).astype(np.uint8) + (flat == np.inf)
        return cls(_project(np.where(kinds, 0, flat)), zlib.crc32(kinds.tobytes()) or 1)

    @property
    def norm(self) -> float:
        return float(np.linalg.norm(self.values))

    def since(self, earlier: "Sketch") -> "Sketch":
        return Sketch(self.values - earlier.values, self.pattern)

    def halfway_to(self, other: "Sketch") -> "Sketch":
        return Sketch((self.values + other.values) / 2, self.pattern | other.pattern)

    def distance(self, other: "Sketch") -> float:
        if self.pattern != other.pattern or self.values.shape != other.values.shape:
            return math.inf
        return self.since(other).norm


def _project(flat: Array) -> Array:
    if flat.size <= _MIXES * _COLUMNS:
        return flat.astype(np.float64)
    total = np.zeros((_MIXES, _COLUMNS))
    for number, start in enumerate(range(0, flat.size, _ROWS_AT_ONCE * _COLUMNS)):
        part = flat[start : start + _ROWS_AT_ONCE * _COLUMNS].astype(np.float64)
        if spare := -part.size % _COLUMNS:
            part = np.concatenate([part, np.zeros(spare)])
        rows = part.reshape(-1, _COLUMNS)
        total += _weights(number)[:, : len(rows)] @ rows
    return total.reshape(-1)


def direction_of(entry: int, shape: Shape) -> Array:
    """Return the tensor whose dot product with any other gives this entry of that one's sketch."""
    direction = np.zeros(size := math.prod(shape))
    if size <= _MIXES * _COLUMNS:
        direction[entry] = 1
    else:
        mix, column = divmod(entry, _COLUMNS)
        parts = range(math.ceil(size / (_ROWS_AT_ONCE * _COLUMNS)))
        reached = direction[column::_COLUMNS]
        reached[:] = np.concatenate([_weights(number)[mix] for number in parts])[: len(reached)]
    return direction.reshape(shape)


@functools.lru_cache(maxsize=256)
def _weights(number: int) -> Array:
    """Their squares average 1 / _MIXES, so that norms are kept."""
    uniform = RngKey().uniform((_MIXES, _ROWS_AT_ONCE), ("sketch", number))
    return (uniform.astype(np.float64) - 0.5) * math.sqrt(12 / _MIXES)


@functools.cache
def _table() -> Array:
    return 2 * RngKey().uniform((_PERIOD,), ("scatter", 0)) - 1


def scatter(shape: Shape, *key: str | int) -> Array:
    """Numbers between -1 and 1, the same on every machine, and much faster than drawing them."""
    start = generator(0, "scatter", *key).bit_generator.random_raw() % _PERIOD
    return np.resize(np.roll(_table(), start)[: math.prod(shape)], shape)


def perturbed(array: Array, share: float, *key: str | int) -> Array:
    """Move each element by up to twice `share` of itself; the other way if that is negative."""
    if array.dtype.kind != "f" or not share:
        return array
    factors = scatter(array.shape, *key)
    factors *= np.float32(2 * share)
    factors += 1
    with np.errstate(over="ignore"):
        return np.asarray(array * factors)


Stage = Literal["nodes", "step 1", "evaluation", "step 2", "curve"]
Phase = Literal["forward", "buffer", "gradient", "update", "evaluation", "loss"]


class Place(NamedTuple):
    stage: Stage
    phase: Phase
    depth: int
    """The node's position in its graph. On the curve, the step."""
    tensor: str
    module: str = ""
    op: str = ""
    source: str = ""


class Reading(NamedTuple):
    sketch: Sketch
    """Of the tensor, or of its change if it is a variable."""
    magnitude: float
    """The norm of the tensor itself, which sets how finely it is rounded. 0 if it is exact."""
    noise: float
    """How far the sketch moves when the side runs again, perturbed."""
    carried: Sketch | None = None
    """A node's output when its operands come from this side's own earlier nodes."""


@dataclass
class Observation:
    side: str
    rounding: float
    versions: dict[str, str]
    readings: dict[Place, Reading] = field(default_factory=dict)


def noise_of(distances: Iterable[float]) -> float:
    """A perturbed run that overflows says nothing about rounding, and must excuse nothing."""
    finite = [distance for distance in distances if math.isfinite(distance)]
    return math.hypot(*finite) / math.sqrt(len(finite) or 1)
