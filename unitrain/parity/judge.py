"""From two sides' readings to findings, in the order in which a fault spreads."""

import math
from dataclasses import dataclass

from unitrain.errors import CheckpointError, ModelError
from unitrain.parity.readings import Observation, Phase, Place, Reading, Stage
from unitrain.parity.sides import ROUNDING

MARGIN = 10.0
"""An error counts once it is this many times the noise."""
# One side's kernel may round more than the other's. But a side that returns other numbers on
# every call is broken, and its own noise must not excuse it.
_MOST_LOPSIDED = 1000.0
# Vendors compute these with polynomials and tables. Those are off by a few more bits, and by the
# same amount on every run, so that no perturbation shows it. The last two contain a softmax.
_APPROXIMATED = (
    *("exp", "log", "power", "sin", "cos", "erf", "tanh", "sigmoid", "silu", "gelu"),
    *("softmax", "log_softmax", "cross_entropy", "attention"),
)
_APPROXIMATION = 16 * ROUNDING["float32"]

_PHASES = {"forward": 0, "buffer": 0, "loss": 1, "gradient": 2, "update": 3, "evaluation": 4}
_STAGES = {"nodes": 0, "step 1": 1, "evaluation": 2, "step 2": 3}


@dataclass(frozen=True)
class Finding:
    """One tensor on both sides. Errors are L2 norms, as shares of the tensor's or its change's."""

    stage: Stage
    phase: Phase
    depth: int
    tensor: str
    module: str
    op: str
    source: str
    error: float
    """Infinite if the sides have NaNs or infinities in different places."""
    limit: float
    carried: float | None = None
    """For a node's output, its error together with all that it inherits."""

    @property
    def differs(self) -> bool:
        """Whether the error is above the limit."""
        return self.error > self.limit

    @property
    def excess(self) -> float:
        """The error as a share of its limit."""
        return self.error / self.limit if self.limit else (math.inf if self.error else 0.0)


def judge(a: Observation, b: Observation) -> list[Finding]:
    if a.readings.keys() != b.readings.keys():
        raise CheckpointError(
            f"{a.side} and {b.side} did not measure the same tensors.",
            "Record and compare with the same version of unitrain.",
        )
    _require_finite_loss(a, b)
    findings, drift = [], 0.0
    for place in sorted(a.readings, key=_order):
        one, other = a.readings[place], b.readings[place]
        noise = _noise(place, one, other, a.rounding, b.rounding)
        if place.stage == "curve":
            # One number may be quiet by luck, but runs that have drifted apart stay apart.
            noise = drift = max(drift, noise)
        size = max(one.sketch.norm, other.sketch.norm) or max(one.magnitude, other.magnitude) or 1
        carried = [
            x.carried.distance(y.sketch) for x, y in ((one, other), (other, one)) if x.carried
        ]
        error, limit = one.sketch.distance(other.sketch) / size, MARGIN * noise / size
        findings.append(Finding(*place, error, limit, carried[0] / size if carried else None))
    return findings


def _noise(
    place: Place, one: Reading, other: Reading, rounding: float, other_rounding: float
) -> float:
    finest = _APPROXIMATION if place.op in _APPROXIMATED else 0.0
    floor = max(rounding, other_rounding, finest) * max(one.magnitude, other.magnitude)
    quiet, loud = sorted((max(one.noise, floor), max(other.noise, floor)))
    return min(loud, _MOST_LOPSIDED * quiet) if rounding == other_rounding else loud


def _order(place: Place) -> tuple[int, ...]:
    # The losses of the first two steps belong among those steps' other findings.
    stage = _STAGES.get(place.stage) if place.stage != "curve" else 2 * place.depth - 1
    depth = -place.depth if place.phase == "gradient" else place.depth
    return stage or 0, _PHASES[place.phase], depth


def _require_finite_loss(a: Observation, b: Observation) -> None:
    """Two NaNs would agree, and prove nothing."""
    for place, reading in a.readings.items():
        if place.stage == "curve" and reading.sketch.pattern and b.readings[place].sketch.pattern:
            raise ModelError(
                f"The loss of step {place.depth} is not finite on either side.",
                "Lower optimizer.lr, or find the cause by training with train.detect_anomaly=true.",
            )
