"""A run's length, which is the one part of its recipe that a resume may raise."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unitrain.engine.checkpoint import Progress
from unitrain.engine.config import TrainConfig
from unitrain.engine.recipe import schedule_samples
from unitrain.errors import CheckpointError
from unitrain.optim import Schedule

_KEYS = "train.epochs", "train.steps"


@dataclass(frozen=True)
class Length:
    config: TrainConfig
    schedule: Schedule
    epoch_steps: int | None
    """None for data with no length. Its whole run counts as one epoch."""

    @property
    def total_steps(self) -> int:
        return self.config.steps or self.config.epochs * (self.epoch_steps or 0)

    @property
    def steps_per_epoch(self) -> int:
        return self.epoch_steps or self.total_steps

    def recipe(self) -> dict[str, Any]:
        """Return the keys of a recipe that follow from the length."""
        steps = self.config.steps
        keys: dict[str, Any] = {"train.epochs": None if steps else self.config.epochs}
        keys["train.steps"] = steps
        if not dataclasses.is_dataclass(self.schedule):
            sizes = self.steps_per_epoch, self.total_steps
            keys["schedule.values"] = schedule_samples(self.schedule, *sizes)
        return keys

    def as_in(self, recipe: Mapping[str, Any]) -> "Length":
        epochs, steps = map(recipe.get, _KEYS)
        # Data with no length cannot be that of a run in epochs, and the recipes will say so.
        if not steps and not (epochs and self.epoch_steps):
            return self
        config = dataclasses.replace(self.config, epochs=epochs or 1, steps=steps)
        return dataclasses.replace(self, config=config)

    def extends(self, earlier: "Length", progress: Progress, run: Path) -> bool:
        """Refuse a change of length that cannot take effect, or that may be a slip."""
        if self.total_steps < earlier.total_steps:
            # Leaving the key out of a command must not run the schedule down early.
            raise CheckpointError(
                f"{run} holds a longer run: {earlier} there, {self} now.",
                f"Resume it with {earlier}; train.stop_after=STEP ends it sooner. "
                "Or choose another out=.",
            )
        is_longer = self.total_steps > earlier.total_steps
        if is_longer and self.config.is_out_of_patience(progress.stale_validations):
            raise CheckpointError(
                f"Early stopping ended {run} after step {progress.step}, "
                f"so {self} alone would train no further.",
                f"Raise train.patience above {progress.stale_validations} too, or set it to null.",
            )
        return is_longer

    def __str__(self) -> str:
        steps = self.config.steps
        return f"train.steps={steps}" if steps else f"train.epochs={self.config.epochs}"


def has_valid_length(recipe: Mapping[str, Any]) -> bool:
    given = [recipe[key] for key in _KEYS if recipe.get(key) is not None]
    return bool(given) and all(type(number) is int and number > 0 for number in given)
