"""Short trainings on one batch, with copies, so that the real run is left as it was."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any

from unitrain.engine.callbacks import RunState
from unitrain.engine.config import TrainConfig
from unitrain.engine.step import TrainStep
from unitrain.monitor.events.histogram import Histogram, histogram_of
from unitrain.nn.module import load_variables

ROWS, STEPS, WARMUP_STEPS = 16, 150, 20
_STALLED_SHARE, _LEAP = 0.9, 10
# A layer behind one that starts at zero gets its first gradient a few steps later.
_WATCHED_STEPS = 5


class CutShortError(Exception):
    """A signal asks the run to end."""


@dataclass
class Attempt:
    lr: float
    fitted_share: float
    losses: list[float] = field(default_factory=list)
    gradients: list[dict[str, Histogram]] = field(default_factory=list)
    """Those of the first steps."""
    left: float = math.inf
    """The share of the way to the least loss that remains."""

    @property
    def fitted(self) -> bool:
        return self.left <= self.fitted_share


class Overfitter:
    def __init__(self, run: RunState) -> None:
        trainer, self._run = run.trainer, run
        rows = min(ROWS, len(next(iter(run.batch.values()))) // trainer.config.accumulate)
        self.batch = {name: array[:rows] for name, array in run.batch.items()}
        model, task, optimizer = copy.deepcopy((trainer.model, trainer.task, trainer.optimizer))
        # Masks come from the seed, so the device's generator is not advanced.
        config = TrainConfig(clip_norm=trainer.config.clip_norm, deterministic=True)
        self._step = TrainStep(
            model,
            task,
            optimizer,
            trainer.backend,
            mode=trainer.mode,
            seed=trainer.seed,
            config=config,
        )
        self._step.keep_gradients(1)
        self._start: dict[str, dict[str, Any]] = {
            group: {name: x.numpy() for name, x in variables.items() if x.provenance is None}
            for group, variables in self._step.state().items()
        }
        # Pretrained weights are read again for each attempt, and not held on the host.
        own = trainer.model.variables().items()
        self._start["model"] |= {name: x.lazy() for name, x in own if x.provenance}
        warms_up = trainer.schedule(0, run.steps_per_epoch, run.total_steps) < 1
        self._warmup = WARMUP_STEPS if warms_up else 1

    def attempt(self, lr: float) -> Attempt:
        for group, variables in self._step.state().items():
            load_variables(variables, self._start[group])
        task = self._run.trainer.task
        attempt, least = Attempt(lr, task.sanity_fitted_share), task.sanity_least_loss(self.batch)
        for number in range(1, STEPS + 1):
            if self._run.signals:
                raise CutShortError
            # Always step 0, so that dropout's masks stay the same and can be learnt.
            loss = self._step(self.batch, 0, lr * min(1, number / self._warmup)).loss.item()
            attempt.losses.append(loss)
            if number <= _WATCHED_STEPS:
                kept = self._step.kept_gradients.items()
                attempt.gradients.append({name: histogram_of(g.numpy()) for name, g in kept})
            way = abs(attempt.losses[0] - least)
            # After such a leap one batch may still be fitted, but a training would be lost.
            if not math.isfinite(loss) or loss > attempt.losses[0] + _LEAP * max(way, 1):
                attempt.left = math.inf
                break
            attempt.left = (loss - least) / way if way else 0.0
            stalled = number == STEPS // 3 and attempt.left > _STALLED_SHARE
            if stalled or (attempt.fitted and number >= _WATCHED_STEPS):
                break
        return attempt
