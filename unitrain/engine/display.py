"""Showing a run: a progress bar on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Mapping
from typing import Any, TextIO

from tqdm import tqdm

from unitrain.engine.callbacks import Callback, RunState
from unitrain.engine.learning_rate import learning_rate
from unitrain.tasks import Task
from unitrain.utils.terminal import printable, silence


def format_metrics(metrics: Mapping[str, Any]) -> str:
    return "  ".join(
        f"{name} {value:.4f}" if isinstance(value, float) else f"{name} {value}"
        for name, value in metrics.items()
        if isinstance(value, int | float)
    )


def say(line: str, stream: TextIO | None = None) -> None:
    """Print a line above the bar, if there is one. A reader that has gone ends no run."""
    stream = stream or sys.stdout
    try:
        tqdm.write(printable(line), file=stream)
        stream.flush()
    except OSError:
        silence(stream)


class Display(Callback):
    def on_start(self, run: RunState) -> None:
        step = run.progress.step
        length = f"{run.epochs} x {run.steps_per_epoch} steps"
        if run.steps:
            epoch = f", with {run.steps_per_epoch} to an epoch"
            length = f"{run.steps} steps{epoch * (run.steps != run.steps_per_epoch)}"
        say(
            f"{f'Resuming after step {step}' if step else 'Training'} in {run.folder}: "
            f"{run.backend} on {run.device}{f' x {run.world}' if run.world > 1 else ''}, "
            f"{length}"
        )
        if run.extended_from:
            say(_extension(run, run.extended_from))
        self._loss: float | None = None
        self._bar = tqdm(
            total=run.total_steps,
            initial=step,
            file=sys.stdout,
            disable=not sys.stdout.isatty(),
            leave=False,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            desc="starting",
        )

    def on_step(self, run: RunState) -> None:
        if not self._bar.disable:
            self._bar.set_description_str(self._status(run), refresh=False)
            self._bar.update()

    def on_log(self, run: RunState, record: Mapping[str, Any]) -> None:
        self._loss = record["loss"]
        if self._bar.disable:
            say(self._status(run))

    def on_validation(self, run: RunState, record: Mapping[str, Any]) -> None:
        best = "  (best)" if run.progress.best_step == record["step"] else ""
        where = f"epoch {record['epoch']}/{run.epochs}"
        if run.trainer.config.validate_every_steps:
            where += f"  step {record['step']}/{run.total_steps}"
        say(f"{where}  val  {format_metrics(record['val'])}{best}")

    def on_end(self, run: RunState) -> None:
        self._bar.close()

    def _status(self, run: RunState) -> str:
        step, speed = run.progress.step, run.progress.images_per_second
        parts = [f"epoch {run.epoch_of(step)}/{run.epochs}", f"step {step}/{run.total_steps}"]
        if self._loss is not None:
            parts.append(f"loss {self._loss:.4f}")
        if speed:
            left = tqdm.format_interval((run.total_steps - step) * run.batch_size / speed)
            tokens = run.progress.tokens_per_second
            rate, unit = (tokens, "tokens") if tokens else (speed, _samples_noun(run.trainer.task))
            parts += [f"{rate:.{0 if rate >= 100 else 1}f} {unit}/s", f"{left} left"]
        return "  ".join(parts)


def _extension(run: RunState, earlier_steps: int) -> str:
    step, total = run.progress.step, run.total_steps
    before = run.progress.lr or learning_rate(run, step - 1, earlier_steps)
    return (
        f"Extending the run from {earlier_steps} to {total} steps, with its optimizer state. "
        f"The schedule now spans the new length: the learning rate was {before:.3g} at step "
        f"{step}, and is {learning_rate(run, step):.3g} at step {step + 1}."
    )


def _samples_noun(task: Task) -> str:
    if task.inputs_noun != Task.inputs_noun:
        return task.inputs_noun
    return "images" if task.inputs == ("image",) else "samples"
