"""The one training loop. It decides when to log, validate, save and stop."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from unitrain.data import Batch, Loader
from unitrain.distributed.group import Group
from unitrain.engine.callbacks import Callback, RunState
from unitrain.engine.checkpoint import Checkpoint
from unitrain.engine.evaluation import Evaluator
from unitrain.engine.learning_rate import follow_plateau, learning_rate
from unitrain.engine.precision import LossScale
from unitrain.engine.run_folder import RunFolder
from unitrain.engine.step import Outcome
from unitrain.engine.stopping import StopVote
from unitrain.errors import DataError
from unitrain.tasks.predictions import plain
from unitrain.utils.files import write_json

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_SKIPPED_IN_A_ROW = 10
# A loss scale may take 16 more to come down to 1.
MAX_SKIPPED_WITH_LOSS_SCALE = 30


class Step(Protocol):
    loss_scale: LossScale | None

    def __call__(self, batch: Batch, number: int, lr: float) -> Outcome: ...


class Loop:
    def __init__(
        self,
        run: RunState,
        step: Step,
        evaluator: Evaluator,
        checkpoint: Callable[[], Checkpoint],
        callbacks: Sequence[Callback],
        group: Group,
        signals: list[int],
    ) -> None:
        self._run, self._step, self._evaluator = run, step, evaluator
        self._checkpoint, self._callbacks, self._group = checkpoint, callbacks, group
        self._config, self._checkpointing = run.trainer.config, run.trainer.checkpointing
        self._folder, self._vote = RunFolder(run.folder), StopVote(group, signals)
        # Outcomes stay on the device until a point where the host has to wait anyway.
        self._unread: dict[int, Outcome] = {}
        self._loading_failed = False
        self._counts_tokens = run.trainer.task.count_tokens(run.batch) is not None

    def fit(self, train: Loader, val: Loader | None) -> dict[str, Any]:
        """Train, and then write summary.json and return its content."""
        resumed_at = self._run.progress.step
        try:
            self._train(train, val)
        except Exception as error:
            # The weights are sound, so bad data should not cost the steps since the last save.
            is_of_data = self._loading_failed or isinstance(error, DataError)
            if is_of_data and self._run.progress.step > resumed_at:
                self._read_outcomes()
                self._save()
            raise
        summary = self._summary(train.skipped | (val.skipped if val else {}))
        if self._run.rank == 0:
            write_json(self._folder.summary, summary)
        return summary

    def _train(self, train: Loader, val: Loader | None) -> None:
        progress, trainer = self._run.progress, self._run.trainer
        last = min(self._run.total_steps, self._config.stop_after or self._run.total_steps)
        # A signal may have cut the previous process's validation short.
        if val and progress.step and self._validation_is_due():
            self._validate(val)
            self._save()
        if progress.step >= last or self._must_end(vote=True):
            return
        first, started = progress.step + 1, time.perf_counter()
        batches = self._loaded(train.train_batches(progress.step, last, progress.batch_checksum))
        # Micro-batches reach the card one by one, each when it is needed.
        if self._config.prefetch and trainer.mode == "graph" and self._config.accumulate == 1:
            batches = trainer.backend.graph.prefetch(batches)
        seen: set[tuple[object, ...]] = set()
        for batch in batches:
            self._run.batch, waited = batch, time.perf_counter() - started
            lr = progress.lr = learning_rate(self._run, progress.step)
            outcome = self._step(batch, progress.step, lr)
            progress.step += 1
            progress.batch_checksum = train.checksums.pop(progress.step, None)
            self._unread[progress.step] = outcome
            logged = progress.step % self._config.log_every == 0
            logged |= progress.step in (1, self._run.total_steps)
            at_epoch_end = progress.step % self._run.steps_per_epoch == 0
            pausing = progress.step in (first, last) or at_epoch_end or self._save_is_due()
            pausing |= self._is_at_validation_interval()
            if logged or pausing:
                self._read_outcomes()
            # The first step starts the workers, and each new shape is compiled. Neither is timed.
            shapes = tuple(x.shape for x in batch.values()) if trainer.mode == "graph" else ()
            if shapes in seen:
                self._time_step(time.perf_counter() - started, waited)
            seen.add(shapes)
            if self._counts_tokens and (logged or pausing or self._group.world == 1):
                self._update_token_rate()
            if logged:
                scaler = self._step.loss_scale
                scale = {"loss_scale": scaler.scale.item()} if scaler else {}
                self._log({"loss": outcome.loss.item(), "lr": lr, **scale}, "on_log")
            for callback in self._callbacks:
                callback.on_step(self._run)
            if val and self._validation_is_due():
                self._validate(val)
            ending = progress.step == last or self._must_end(vote=logged or pausing)
            if ending or self._save_is_due() or progress.best_step == progress.step:
                self._read_outcomes()
                self._save()
            if ending:
                return
            started = time.perf_counter()

    def _loaded(self, batches: Iterator[T]) -> Iterator[T]:
        """A user's dataset may raise any error."""
        try:
            yield from batches
        except Exception:
            self._loading_failed = True
            raise

    @property
    def _out_of_patience(self) -> bool:
        return self._config.is_out_of_patience(self._run.progress.stale_validations)

    def _must_end(self, vote: bool) -> bool:
        step = self._run.progress.step
        vote = vote or self._vote.is_due(step)
        return self._out_of_patience or (vote and any(self._vote.hold(step, self._run.stop)))

    def _save_is_due(self) -> bool:
        epochs = self._checkpointing.every_epochs * self._run.steps_per_epoch
        step, every = self._run.progress.step, self._checkpointing.every
        return step % epochs == 0 or (every is not None and step % every == 0)

    def _is_at_validation_interval(self) -> bool:
        epochs = self._config.validate_every * self._run.steps_per_epoch
        return self._run.progress.step % (self._config.validate_every_steps or epochs) == 0

    def _validation_is_due(self) -> bool:
        progress = self._run.progress
        due = self._is_at_validation_interval() or progress.step == self._run.total_steps
        return due and progress.validated_step < progress.step

    def _time_step(self, seconds: float, waited: float) -> None:
        run = self._run
        run.timed_steps += 1
        run.step_seconds += seconds
        run.loading_seconds += waited
        run.progress.images_per_second = run.timed_steps * run.batch_size / run.step_seconds
        run.timed_tokens += int(run.trainer.task.count_tokens(run.batch) or 0)

    def _update_token_rate(self) -> None:
        """Ranks may leave different steps untimed, so their rates are added, not their tokens."""
        run = self._run
        rates = self._group.gather(run.timed_tokens / run.step_seconds if run.timed_steps else None)
        if None not in rates:
            run.progress.tokens_per_second = sum(rates)

    def _read_outcomes(self) -> None:
        progress = self._run.progress
        limit = MAX_SKIPPED_WITH_LOSS_SCALE if self._step.loss_scale else MAX_SKIPPED_IN_A_ROW
        for step, outcome in self._unread.items():
            if not math.isfinite(loss := outcome.loss.item()):
                raise self._folder.diverged(f"The loss is {loss} at step {step}.")
            if outcome.updated:
                progress.skipped_in_a_row = 0
                continue
            # A loss scale finds its level by overflowing now and then.
            if not self._step.loss_scale:
                log.warning("Step %d changed no weights: a gradient is not finite.", step)
            progress.skipped_updates += 1
            progress.skipped_in_a_row += 1
            if progress.skipped_in_a_row >= limit:
                cause = f"No gradient was finite in the {limit} steps up to {step}."
                raise self._folder.diverged(cause)
        self._unread.clear()

    def _validate(self, loader: Loader) -> None:
        progress, task = self._run.progress, self._run.trainer.task
        batches = itertools.takewhile(
            lambda _: not self._vote.signals, self._loaded(loader.eval_batches())
        )
        totals = self._evaluator.tally(batches)
        signalled, _ = self._vote.hold(progress.step, False)
        if signalled:
            return
        totals = totals.over_ranks(self._group)
        try:
            score = task.score(val := plain(totals.metrics(task)))
        except Exception:
            # A fault in a user's metric should not cost the steps since the last save either.
            self._save()
            raise
        if not math.isfinite(val["loss"]):
            cause = f"The validation loss is {val['loss']} after step {progress.step}."
            raise self._folder.diverged(cause)
        progress.val, progress.validated_step = val, progress.step
        progress.stale_validations += 1
        if progress.best_val is None or score > task.score(progress.best_val):
            progress.best_val, progress.best_step = val, progress.step
            progress.stale_validations = 0
        self._log({"val": val}, "on_validation")
        # A longer run would not have had the validation that only the end brings about.
        if self._is_at_validation_interval():
            follow_plateau(self._run, val)

    def _save(self) -> None:
        if self._run.rank:
            return
        self._folder.save(self._checkpoint(), self._checkpointing)
        for callback in self._callbacks:
            callback.on_save(self._run, self._folder.checkpoints.path(self._run.progress.step))

    def _log(self, values: Mapping[str, Any], hook: str) -> None:
        step = self._run.progress.step
        record = {"step": step, "epoch": self._run.epoch_of(step), **values}
        if self._run.rank == 0:
            self._folder.log(record, self._run.progress)
        for callback in self._callbacks:
            getattr(callback, hook)(self._run, record)

    def _summary(self, own: Mapping[str, str]) -> dict[str, Any]:
        run, progress, task = self._run, self._run.progress, self._run.trainer.task
        skipped = {file: why for each in self._group.gather(own) for file, why in each.items()}
        for file in sorted(skipped.keys() - own.keys()):
            log.warning("Skipped %s: %s.", file, skipped[file])
        return {
            "backend": run.backend,
            "device": run.device,
            "processes": run.world,
            "steps": progress.step,
            "finished": progress.step == run.total_steps or self._out_of_patience,
            "classes": task.describe().get("classes"),
            "images_per_second": progress.images_per_second,
            "samples_per_second": progress.images_per_second,
            "tokens_per_second": progress.tokens_per_second,
            "best_step": progress.best_step,
            "val": progress.best_val,
            "score": task.score(progress.best_val) if progress.best_val else None,
            "last_val": progress.val,
            "skipped_updates": progress.skipped_updates,
            "skipped_files": skipped,
        }
