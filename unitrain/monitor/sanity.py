"""`train.sanity=true`: the usual reasons for not converging, checked before the first step."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unitrain.data.listing import abridged
from unitrain.engine.callbacks import Callback, RunState
from unitrain.engine.display import say
from unitrain.monitor.faults import warn_on_error
from unitrain.monitor.overfit import Attempt, CutShortError, Overfitter
from unitrain.ops.spec import Array
from unitrain.utils.files import write_atomically

log = logging.getLogger(__name__)

_LARGEST_INPUT, _SMALLEST_SPREAD = 10.0, 0.01
_EXPLODING_NORM, _VANISHING_GRADIENT = 1e4, 1e-8


class Finding(NamedTuple):
    check: str
    seen: str
    remedy: str | None = None
    """None if all is well."""

    def __str__(self) -> str:
        words = f"{'FAIL' if self.remedy else 'ok  '}  {self.check}:", self.seen, self.remedy
        return " ".join(filter(None, words))


class SanityCheck(Callback):
    def on_start(self, run: RunState) -> None:
        if run.progress.step >= run.total_steps:
            return
        with warn_on_error("The sanity check did not finish"), contextlib.suppress(CutShortError):
            lines = []
            for finding in _findings(run):
                lines.append(f"{finding}\n")
                (log.warning if finding.remedy else say)(f"sanity  {finding}")
            write_atomically(run.folder / "sanity.txt", "".join(lines).encode())


def _findings(run: RunState) -> Iterator[Finding]:
    for name in run.trainer.task.inputs:
        # Integers are indices, which have no right range.
        if run.batch[name].dtype.kind == "f":
            yield _input_range(name, run.batch[name])
    overfitter = Overfitter(run)
    own = overfitter.attempt(run.trainer.optimizer.lr)
    yield _first_loss(run, own.losses[0])
    yield _gradients(own)
    best = own
    # Where the loss has risen, or swings, a lower learning rate is the likelier cure.
    steady = max(own.losses) <= own.losses[0] and math.isfinite(own.left)
    lower, higher = (0.1, 0.01, 1e-3, 1e-4), (10, 100, 1e3, 1e4)
    for factor in (*higher, *lower[:2]) if steady else (*lower, *higher[:1]):
        if best.fitted or not math.isfinite(own.losses[0]):
            break
        best = min(best, overfitter.attempt(own.lr * factor), key=lambda attempt: attempt.left)
    yield _overfitting(best, len(next(iter(overfitter.batch.values()))))
    if best.fitted:
        yield _learning_rate(own, best)


def _input_range(name: str, values: Array) -> Finding:
    check = f"input {name}"
    if not np.isfinite(values).all():
        return Finding(check, "It has NaN or infinite values.", "Drop or fill them in the data.")
    mean, std = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    seen = f"{values.min():.3g} to {values.max():.3g}, mean {mean:.3g}, std {std:.3g}."
    if len(values) > 1 and (values == values[0]).all():
        return Finding(check, seen, "All samples are the same: check the dataset's indexing.")
    if max(abs(mean), std) > _LARGEST_INPUT:
        return Finding(check, seen, "That is large: normalise it to about mean 0 and std 1.")
    if std < _SMALLEST_SPREAD:
        return Finding(check, seen, "It hardly varies: is it scaled down twice?")
    return Finding(check, seen)


def _first_loss(run: RunState, loss: float) -> Finding:
    check, trainer = "initial loss", run.trainer
    if not math.isfinite(loss):
        return Finding(
            check, f"{loss}.", "Find the op that makes it with train.detect_anomaly=true."
        )
    return Finding(check, *trainer.task.sanity_first_loss(loss, lambda: trainer.predict(run.batch)))


def _gradients(attempt: Attempt) -> Finding:
    check, first = "gradients", attempt.gradients[0]
    if broken := [name for name, gradient in first.items() if gradient.not_finite]:
        seen = f"Those of {abridged(broken, 3)} are not finite."
        return Finding(check, seen, "Look for a root, a logarithm or a division at 0.")
    norm = math.sqrt(sum(gradient.squares for gradient in first.values()))
    seen = f"Their norm is {norm:.3g}."
    if norm > _EXPLODING_NORM:
        largest = max(first, key=lambda name: first[name].squares)
        remedy = "Normalise inputs and targets, add norm layers, or set train.clip_norm."
        return Finding(check, f"{seen} They explode, most of all in {largest}.", remedy)
    peaks = {
        name: max(max(-step[name].low, step[name].high) for step in attempt.gradients)
        for name in first
    }
    # A norm layer rightly cancels the gradient of a bias before it, so layers are judged whole.
    alive = {name.rpartition(".")[0] for name, peak in peaks.items() if peak > _VANISHING_GRADIENT}
    if dead := [name for name in peaks if name.rpartition(".")[0] not in alive]:
        remedy = "Look for an unused layer, a detach, dead ReLUs or saturated activations."
        return Finding(check, f"{seen} None reaches {abridged(dead, 3)}.", remedy)
    return Finding(check, f"{seen} They reach every layer.")


def _overfitting(best: Attempt, rows: int) -> Finding:
    seen = f"On {rows} samples, {_course(best)}."
    remedy = "No learning rate tried fits them: check the labels, the loss, and the model's size."
    return Finding("one batch", seen, None if best.fitted else remedy)


def _learning_rate(own: Attempt, best: Attempt) -> Finding:
    check = "learning rate"
    if own.fitted:
        return Finding(check, f"{own.lr:g} fits the batch.")
    seen = f"{_course(own).capitalize()}."
    # One batch rewards a higher learning rate than a whole training does.
    if own.lr < best.lr and own.left < 0.5:
        return Finding(check, f"{seen} That is slow, but it learns.")
    verdict = "low" if own.lr < best.lr else "high"
    return Finding(check, seen, f"It looks too {verdict}: try optimizer.lr={best.lr:g}.")


def _course(attempt: Attempt) -> str:
    first, last, steps = attempt.losses[0], attempt.losses[-1], len(attempt.losses)
    course = f"the loss goes from {first:.4g} to {last:.4g} in {steps} steps"
    return f"at learning rate {attempt.lr:g} {course}"
