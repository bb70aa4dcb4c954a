"""The one training loop. It sees a step, a validation and a save, and nothing of the task."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unitrain.data import Batch, Loader
from unitrain.distributed.group import Group
from unitrain.engine.callbacks import Callback, RunState
from unitrain.engine.config import CheckpointConfig, TrainConfig
from unitrain.engine.evaluation import Totals
from unitrain.engine.precision import LossScale
from unitrain.engine.run_folder import RunFolder
from unitrain.engine.step import Outcome
from unitrain.engine.stopping import StopVote
from unitrain.errors import DataError, DivergenceError, require
from unitrain.tasks import Task

log = logging.getLogger(__name__)

MAX_SKIPPED_IN_A_ROW = 10
# A loss scale may take 16 more to come down to 1.
MAX_SKIPPED_WITH_LOSS_SCALE = 30


@dataclass
class Loop:
    run: RunState
    folder: RunFolder
    config: TrainConfig
    checkpointing: CheckpointConfig
    callbacks: Sequence[Callback]
    vote: StopVote
    train_loader: Loader
    val_loader: Loader | None
    learning_rate: Callable[[int], float]
    step: Callable[[Batch, int, float], Outcome]
    loss_scale: LossScale | None
    prefetch: Callable[[Iterable[Batch]], Iterator[Batch]]
    tally: Callable[[Iterable[tuple[Batch, int]]], Totals]
    metrics: Callable[[Totals], dict[str, Any]]
    score: Callable[[Mapping[str, Any]], float]
    save: Callable[[], Path]
    # Outcomes stay on the device until a point where the host has to wait anyway.
    _unread: dict[int, Outcome] = field(default_factory=dict)

    def __call__(self) -> None:
        resumed_at = self.run.progress.step
        try:
            self._train()
        except DataError:
            # The weights are sound, so a bad file should not cost the steps since the last save.
            if self.run.progress.step > resumed_at:
                self._read_outcomes()
                self._save()
            raise

    def _train(self) -> None:
        progress = self.run.progress
        last = min(self.run.total_steps, self.config.stop_after or self.run.total_steps)
        # A signal may have cut the previous process's validation short.
        if progress.step and self._validation_is_due():
            self._validate()
            self._save()
        if progress.step >= last or self._must_end(vote=True):
            return
        first, started = progress.step + 1, time.perf_counter()
        for batch in self.prefetch(self.train_loader.train_batches(progress.step, last)):
            self.run.batch, waited = batch, time.perf_counter() - started
            lr = self.learning_rate(progress.step)
            outcome = self.step(batch, progress.step, lr)
            progress.step += 1
            self._unread[progress.step] = outcome
            logged = progress.step % self.config.log_every == 0
            logged |= progress.step in (1, self.run.total_steps)
            pausing = progress.step in (first, last) or self._at_epoch_end or self._save_is_due()
            if logged or pausing:
                self._read_outcomes()
            # The first step includes compiling and starting the workers, so it is not timed.
            if progress.step > first:
                self._time_step(time.perf_counter() - started, waited)
            if logged:
                scale = {"loss_scale": self.loss_scale.scale.item()} if self.loss_scale else {}
                self._log({"loss": outcome.loss.item(), "lr": lr, **scale}, "on_log")
            for callback in self.callbacks:
                callback.on_step(self.run)
            if self._validation_is_due():
                self._validate()
            ending = progress.step == last or self._must_end(vote=logged or pausing)
            if ending or self._save_is_due() or progress.best_step == progress.step:
                self._read_outcomes()
                self._save()
            if ending:
                return
            started = time.perf_counter()

    @property
    def out_of_patience(self) -> bool:
        patience = self.config.patience
        return patience is not None and self.run.progress.stale_validations >= patience

    @property
    def _at_epoch_end(self) -> bool:
        return self.run.progress.step % self.run.steps_per_epoch == 0

    def _must_end(self, vote: bool) -> bool:
        step = self.run.progress.step
        vote = vote or self.vote.is_due(step)
        return self.out_of_patience or (vote and any(self.vote.hold(step, self.run.stop)))

    def _save_is_due(self) -> bool:
        epochs = self.checkpointing.every_epochs * self.run.steps_per_epoch
        step, every = self.run.progress.step, self.checkpointing.every
        return step % epochs == 0 or (every is not None and step % every == 0)

    def _validation_is_due(self) -> bool:
        progress = self.run.progress
        steps = self.config.validate_every * self.run.steps_per_epoch
        due = progress.step % steps == 0 or progress.step == self.run.total_steps
        pending = due and progress.validated_step < progress.step
        return pending and self.val_loader is not None

    def _time_step(self, seconds: float, waited: float) -> None:
        run = self.run
        run.timed_steps += 1
        run.step_seconds += seconds
        run.loading_seconds += waited
        run.progress.images_per_second = run.timed_steps * run.batch_size / run.step_seconds

    def _read_outcomes(self) -> None:
        progress = self.run.progress
        limit = MAX_SKIPPED_WITH_LOSS_SCALE if self.loss_scale else MAX_SKIPPED_IN_A_ROW
        for step, outcome in self._unread.items():
            if not math.isfinite(loss := outcome.loss.item()):
                raise diverged(f"The loss is {loss} at step {step}.", self.folder)
            if outcome.updated:
                progress.skipped_in_a_row = 0
                continue
            # A loss scale finds its level by overflowing now and then.
            if not self.loss_scale:
                log.warning("Step %d changed no weights: a gradient is not finite.", step)
            progress.skipped_updates += 1
            progress.skipped_in_a_row += 1
            if progress.skipped_in_a_row >= limit:
                cause = f"No gradient was finite in the {limit} steps up to {step}."
                raise diverged(cause, self.folder)
        self._unread.clear()

    def _validate(self) -> None:
        assert self.val_loader is not None
        progress = self.run.progress
        batches = self.val_loader.eval_batches()
        totals = self.tally(itertools.takewhile(lambda _: not self.vote.signals, batches))
        signalled, _ = self.vote.hold(progress.step, False)
        if signalled:
            return
        val = self.metrics(totals)
        if not math.isfinite(val["loss"]):
            cause = f"The validation loss is {val['loss']} after step {progress.step}."
            raise diverged(cause, self.folder)
        progress.val, progress.validated_step = val, progress.step
        progress.stale_validations += 1
        if progress.best_val is None or self.score(val) > self.score(progress.best_val):
            progress.best_val, progress.best_step = val, progress.step
            progress.stale_validations = 0
        self._log({"val": val}, "on_validation")

    def _save(self) -> None:
        if self.run.rank:
            return
        path = self.save()
        for callback in self.callbacks:
            callback.on_save(self.run, path)

    def _log(self, values: Mapping[str, Any], hook: str) -> None:
        step = self.run.progress.step
        record = {"step": step, "epoch": self.run.epoch_of(step), **values}
        if self.run.rank == 0:
            self.folder.log(record, self.run.progress)
        for callback in self.callbacks:
            getattr(callback, hook)(self.run, record)


def learning_rate(run: RunState, step: int) -> float:
    factor = run.trainer.schedule(step, run.steps_per_epoch, run.total_steps)
    require(factor >= 0, f"The schedule's factor for step {step + 1}", factor, "0 or more")
    return float(run.trainer.optimizer.lr * factor)


def diverged(cause: str, folder: RunFolder) -> DivergenceError:
    steps = folder.checkpoints.steps()
    kept = f"The last good checkpoint is of step {steps[-1]}." if steps else "Nothing was saved."
    return DivergenceError(
        f"{cause} {kept}",
        "Check the data for values that are not finite. Then start a new run: lower optimizer.lr, "
        "or add schedule.warmup_epochs or train.clip_norm. With train.amp, try bfloat16 or O0.",
    )


def summary_of(loop: Loop, task: Task, group: Group) -> dict[str, Any]:
    run, progress = loop.run, loop.run.progress
    loaders = filter(None, (loop.train_loader, loop.val_loader))
    own = {file: why for loader in loaders for file, why in loader.skipped.items()}
    skipped = {file: why for each in group.gather(own) for file, why in each.items()}
    for file in sorted(skipped.keys() - own.keys()):
        log.warning("Skipped %s: %s.", file, skipped[file])
    return {
        "backend": run.backend,
        "device": run.device,
        "processes": run.world,
        "steps": progress.step,
        "finished": progress.step == run.total_steps or loop.out_of_patience,
        "classes": task.describe().get("classes"),
        "images_per_second": progress.images_per_second,
        "best_step": progress.best_step,
        "val": progress.best_val,
        "score": task.score(progress.best_val) if progress.best_val else None,
        "last_val": progress.val,
        "skipped_updates": progress.skipped_updates,
        "skipped_files": skipped,
    }
