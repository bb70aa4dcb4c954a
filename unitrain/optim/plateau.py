"""The schedule that follows validation: PyTorch's `ReduceLROnPlateau`, after a warm-up."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from unitrain.errors import require
from unitrain.optim.schedules import Constant


class PlateauState(NamedTuple):
    """What `Plateau` remembers from one validation to the next. Checkpoints keep it."""

    scale: float = 1.0
    """The factor on the optimizer's learning rate."""
    best: float | None = None
    bad_validations: int = 0
    cooldown_left: int = 0


@dataclass(frozen=True, kw_only=True)
class Plateau(Constant):
    """Lowers the learning rate when a validation metric stops improving: `ReduceLROnPlateau`.

    Called as a schedule, it gives the warm-up alone. The loop keeps the state of `after`.
    """

    metric: str = "loss"
    """The validation metric to watch."""
    mode: Literal["min", "max"] | None = None
    """Whether lower or higher is better. Unset: min for the loss; any other metric needs it."""
    factor: float = 0.1
    """What each drop multiplies the learning rate by."""
    patience: int = 10
    """How many validations in a row may fail to improve. One more lowers the learning rate."""
    threshold: float = 1e-4
    """A smaller change is no improvement."""
    threshold_mode: Literal["rel", "abs"] = "rel"
    """Whether the threshold is a share of the best value, or a difference."""
    cooldown: int = 0
    """How many validations after a drop are not held against the patience."""
    min_lr: float = 0.0
    """The learning rate goes no lower."""
    eps: float = 1e-8
    """A drop of the learning rate that is smaller than this is left out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        has_mode = self.mode in ("min", "max") or (self.mode, self.metric) == (None, "loss")
        expected = f"min if a lower {self.metric} is better, or max"
        require(has_mode, "schedule.mode", self.mode or "unset", expected)
        kind = self.threshold_mode
        require(kind in ("rel", "abs"), "schedule.threshold_mode", kind, "rel or abs")
        require(0 < self.factor < 1, "schedule.factor", self.factor, "between 0 and 1")
        for key in ("patience", "threshold", "cooldown", "min_lr", "eps"):
            require(getattr(self, key) >= 0, f"schedule.{key}", getattr(self, key), "0 or more")

    def after(self, state: PlateauState, value: float | None, lr: float) -> PlateauState:
        """Return the state after a validation that gave `value`. `lr` is the optimizer's."""
        scale, best, bad, cooldown_left = state
        bad += 1
        if value is not None and self._improves(value, best):
            best, bad = float(value), 0
        if cooldown_left:
            bad, cooldown_left = 0, cooldown_left - 1
        if bad > self.patience:
            bad, cooldown_left = 0, self.cooldown
            lowered = max(lr * scale * self.factor, self.min_lr)
            if lr * scale - lowered > self.eps:
                scale = float(lowered / lr)
        return PlateauState(scale, best, bad, cooldown_left)

    def _improves(self, value: float, best: float | None) -> bool:
        if best is None:
            return math.isfinite(value)
        margin = self.threshold if self.mode == "max" else -self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return value > bar if self.mode == "max" else value < bar
