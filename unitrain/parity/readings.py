"""What one side reports: a sketch of each tensor, and how far rounding moves it there."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from unitrain.parity.sketch import Sketch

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
