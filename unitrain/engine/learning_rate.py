"""A run's learning rate: the schedule's, lowered by the plateaus that it has met."""

import logging
from collections.abc import Mapping
from typing import Any

from unitrain.engine.callbacks import RunState
from unitrain.errors import ConfigError, require
from unitrain.optim import Plateau, PlateauState

log = logging.getLogger(__name__)


def learning_rate(run: RunState, steps_done: int, total_steps: int | None = None) -> float:
    """`total_steps` asks for that of a run of another length."""
    total = total_steps or run.total_steps
    factor = run.trainer.schedule(steps_done, run.steps_per_epoch, total)
    require(factor >= 0, f"The schedule's factor for step {steps_done + 1}", factor, "0 or more")
    return float(run.trainer.optimizer.lr * factor * PlateauState(**run.progress.plateau).scale)


def follow_plateau(run: RunState, val: Mapping[str, Any]) -> None:
    schedule, progress, lr = run.trainer.schedule, run.progress, run.trainer.optimizer.lr
    if not isinstance(schedule, Plateau):
        return
    if progress.step < schedule.warmup_steps(run.steps_per_epoch, run.total_steps):
        return
    before = PlateauState(**progress.plateau)
    after = schedule.after(before, watched_value(schedule, val), lr)
    progress.plateau = after._asdict()
    if after.scale != before.scale and run.rank == 0:
        log.info(
            f"val {schedule.metric} is on a plateau after step {progress.step}, so the learning "
            f"rate goes from {lr * before.scale:.3g} to {lr * after.scale:.3g}."
        )


def watched_value(schedule: Plateau, val: Mapping[str, Any]) -> float | None:
    numbers = {name: x for name, x in val.items() if x is None or isinstance(x, int | float)}
    del numbers["count"]
    names = f"one of the validation's numbers: {', '.join(numbers)}"
    require(schedule.metric in numbers, "schedule.metric", schedule.metric, names)
    return numbers[schedule.metric]


def require_validation(schedule: object, validates: bool) -> None:
    if isinstance(schedule, Plateau) and not validates:
        raise ConfigError(
            "A plateau schedule follows the validations, and there is no validation set.",
            "Give one, or choose another schedule.",
        )
