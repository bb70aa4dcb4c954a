"""The callback that ends a run with report.html."""

import time
from collections.abc import Mapping
from typing import Any

from unitrain.engine.callbacks import Callback, RunState
from unitrain.monitor.config import MonitorConfig
from unitrain.monitor.faults import warn_on_error
from unitrain.monitor.report import sections
from unitrain.monitor.report.predictions import best_predictions
from unitrain.utils import html
from unitrain.utils.html import Html

_LOSS = "The run has no new report.html"


class ReportWriter(Callback):
    def __init__(self, config: MonitorConfig) -> None:
        self._samples = config.report_samples

    def on_start(self, run: RunState) -> None:
        self._path = run.folder / "report.html"
        self._resumed_at, self._started = run.progress.step, time.perf_counter()
        self._finished = False

    def on_finish(self, run: RunState, summary: Mapping[str, Any]) -> None:
        self._finished = True
        seconds = time.perf_counter() - self._started
        # By this mark, the same command again knows that the page is whole and up to date.
        mark = Html(f"<!-- step {run.progress.step}, validated {run.progress.validated_step} -->")
        with warn_on_error(_LOSS):
            idle = run.progress.step == self._resumed_at
            if idle and self._path.exists() and mark.encode() in self._path.read_bytes():
                return
            mistakes: list[Html] = []
            with warn_on_error("The report goes without the model's mistakes"):
                mistakes = self._task_sections(run)
            ending = "Finished" if summary["finished"] else "Stopped"
            self._write(run, ending, seconds, *mistakes, "" if run.signals else mark)

    def on_end(self, run: RunState) -> None:
        """A run that diverged needs its curves most."""
        if not self._finished and run.progress.step > self._resumed_at:
            with warn_on_error(_LOSS):
                self._write(run, "Ended early", time.perf_counter() - self._started)

    def _task_sections(self, run: RunState) -> list[Html]:
        dataset, metrics = run.val_set, run.progress.best_val or {}
        if not self._samples or not run.progress.best_step or run.signals or dataset is None:
            return []
        predictions = best_predictions(run, dataset, self._samples)
        found = run.trainer.task.report_sections(predictions, metrics, len(dataset))
        if run.signals:
            return []
        return [found] if isinstance(found, Html) else found

    def _write(self, run: RunState, ending: str, seconds: float, *particular: str) -> None:
        cards = f"{run.world} x {run.device}" if run.world > 1 else run.device
        model = type(run.trainer.model).__name__
        html.write_page(
            self._path,
            run.folder.resolve().name,
            html.note(f"{model} with {run.backend} on {cards}. {ending} on {_now()}."),
            sections.headline(run),
            sections.curves(run),
            sections.classes(run),
            *particular,
            sections.time_spent(run, self._resumed_at, seconds),
            sections.model(run),
            sections.text_file(run, "Sanity check", "sanity.txt"),
            sections.text_file(run, "Settings", "config.yaml"),
            sections.versions(run),
        )


def _now() -> str:
    return time.strftime("%Y-%m-%d at %H:%M %Z")
