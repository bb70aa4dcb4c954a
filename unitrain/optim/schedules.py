"""Schedules: functions from the step to a factor on the optimizer's learning rate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from unitrain.errors import require

Schedule = Callable[[int, int, int], float]
"""A function of `(steps_done, steps_per_epoch, total_steps)`: the factor on the learning rate."""


@dataclass(frozen=True, kw_only=True)
class _WithWarmUp(ABC):
    warmup_epochs: float = 0.0
    """The length of the linear warm-up of the learning rate, in epochs."""
    warmup_ratio: float | None = None
    """The length of the warm-up as a share of the run, in place of warmup_epochs."""

    def __post_init__(self) -> None:
        require(self.warmup_epochs >= 0, "schedule.warmup_epochs", self.warmup_epochs, "0 or more")
        if (ratio := self.warmup_ratio) is not None:
            require(0 <= ratio < 1, "schedule.warmup_ratio", ratio, "from 0 to below 1")
            expected = "unset, since schedule.warmup_epochs is set"
            require(not self.warmup_epochs, "schedule.warmup_ratio", ratio, expected)

    def warmup_steps(self, steps_per_epoch: int, total_steps: int) -> int:
        """Return the length of the warm-up in steps."""
        return round(self.warmup_epochs * steps_per_epoch + (self.warmup_ratio or 0) * total_steps)

    def __call__(self, step: int, steps_per_epoch: int, total_steps: int) -> float:
        warmup = self.warmup_steps(steps_per_epoch, total_steps)
        if step < warmup:
            return (step + 1) / warmup
        progress = self._progress(step - warmup, steps_per_epoch, total_steps - warmup)
        return self._factor(step // steps_per_epoch, progress)

    def _progress(self, step: int, steps_per_epoch: int, steps: int) -> float:
        return step / steps

    @abstractmethod
    def _factor(self, epochs_done: int, progress: float) -> float:
        """`progress` runs from 0 at the end of the warm-up towards 1 at the end of the run."""


@dataclass(frozen=True, kw_only=True)
class Constant(_WithWarmUp):
    """A constant learning rate, after an optional warm-up."""

    def _factor(self, epochs_done: int, progress: float) -> float:
        return 1.0


@dataclass(frozen=True, kw_only=True)
class Step(_WithWarmUp):
    """Step decay: the learning rate is multiplied by `gamma` at each of the `milestones`."""

    milestones: tuple[int, ...] = (30, 60, 90)
    """The learning rate drops each time that this many epochs are done."""
    gamma: float = 0.1
    """What each drop multiplies the learning rate by."""

    def __post_init__(self) -> None:
        super().__post_init__()
        positive = all(milestone > 0 for milestone in self.milestones)
        require(positive, "schedule.milestones", self.milestones, "epochs of 1 or more")
        require(self.gamma > 0, "schedule.gamma", self.gamma, "more than 0")

    def _factor(self, epochs_done: int, progress: float) -> float:
        return self.gamma ** sum(epochs_done >= milestone for milestone in self.milestones)


@dataclass(frozen=True, kw_only=True)
class _Falling(_WithWarmUp):
    final: float = 0.0
    """The share of the learning rate that the cosine or linear decay ends at."""
    decay_epochs: float | None = None
    """The length of the decay after the warm-up, in epochs. Unset: the rest of the run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.final <= 1, "schedule.final", self.final, "0 to 1")
        epochs = self.decay_epochs
        require(epochs is None or epochs > 0, "schedule.decay_epochs", epochs, "more than 0")

    def _progress(self, step: int, steps_per_epoch: int, steps: int) -> float:
        if self.decay_epochs is None:
            return step / steps
        return min(step / (self.decay_epochs * steps_per_epoch), 1.0)


@dataclass(frozen=True, kw_only=True)
class Cosine(_Falling):
    """Cosine decay of the learning rate, after an optional warm-up."""

    def _factor(self, epochs_done: int, progress: float) -> float:
        return _ease(1.0, self.final, progress)


@dataclass(frozen=True, kw_only=True)
class Linear(_Falling):
    """Linear decay of the learning rate, after an optional warm-up."""

    def _factor(self, epochs_done: int, progress: float) -> float:
        return 1 + (self.final - 1) * progress


@dataclass(frozen=True, kw_only=True)
class OneCycle:
    """The one-cycle policy (Smith and Topin 2019), with cosine annealing. Momentum stays fixed."""

    peak: float = 0.3
    """The share of the run after which the learning rate is at its full value."""
    initial: float = 0.04
    """The share of the learning rate to start with."""
    final: float = 4e-6
    """The share of the learning rate to end with."""

    def __post_init__(self) -> None:
        require(0 < self.peak < 1, "schedule.peak", self.peak, "between 0 and 1")
        require(0 <= self.initial <= 1, "schedule.initial", self.initial, "0 to 1")
        require(0 <= self.final <= 1, "schedule.final", self.final, "0 to 1")

    def __call__(self, step: int, steps_per_epoch: int, total_steps: int) -> float:
        progress = step / max(total_steps - 1, 1)
        if progress < self.peak:
            return _ease(self.initial, 1.0, progress / self.peak)
        return _ease(1.0, self.final, (progress - self.peak) / (1 - self.peak))


def _ease(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
