"""measurements.json: a run's curves, speed, memory and machine, kept across its resumes."""

import dataclasses
import importlib.metadata
import json
import math
import platform
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from unitrain.backend import Backend, providers
from unitrain.backend.device import cpu_threads
from unitrain.distributed.group import Group
from unitrain.engine.callbacks import Callback, RunState
from unitrain.errors import DivergenceError, UnitrainError
from unitrain.monitor.faults import warn_on_error
from unitrain.tasks import Task
from unitrain.utils.charts import MAX_POINTS
from unitrain.utils.files import write_json
from unitrain.utils.system import system_value

FILE = "measurements.json"
# A command imports this module before it loads a framework or reads any data.
_STARTED = time.perf_counter()


@dataclasses.dataclass
class Measurements:
    seed: int
    status: Literal["finished", "unfinished", "diverged", "failed"] = "unfinished"
    error: str | None = None
    metric: str | None = None
    """What the task's score is made of. None before the first validation."""
    higher_is_better: bool = True
    validations: list[dict[str, float]] = dataclasses.field(default_factory=list)
    """The step, the epoch and the finite metrics of each."""
    losses: list[tuple[float, float]] = dataclasses.field(default_factory=list)
    """Steps and their training losses."""
    skipped_updates: int = 0
    timed_samples: int = 0
    timed_seconds: float = 0.0
    first_step_seconds: float | None = None
    peak_host_bytes: int | None = None
    peak_device_bytes: int | None = None
    machines: list[dict[str, str]] = dataclasses.field(default_factory=list)
    """Several if the run was resumed elsewhere, or after an upgrade."""

    @property
    def samples_per_second(self) -> float | None:
        return self.timed_samples / self.timed_seconds if self.timed_seconds else None


class MeasurementWriter(Callback):
    every_rank = True

    def on_start(self, run: RunState) -> None:
        self._resumed_at, file = run.progress.step, run.folder / FILE
        self._found = Measurements(run.trainer.seed)
        if self._resumed_at and run.rank == 0 and file.exists():
            with warn_on_error(f"The run's earlier {FILE} is left out"):
                self._found = Measurements(**json.loads(file.read_bytes()))
        self._found.status, self._found.error = "unfinished", None
        self._earlier = self._found.timed_samples, self._found.timed_seconds
        # A script may start the run while it handles an error of its own.
        self._outer_error = sys.exc_info()[1]

    def on_step(self, run: RunState) -> None:
        # The loop has waited for this step's result.
        if run.progress.step == self._resumed_at + 1 and run.rank == 0:
            if not self._resumed_at:
                self._found.first_step_seconds = time.perf_counter() - _STARTED
            self._note_machine(run)
            self._write(run)

    def on_validation(self, run: RunState, record: Mapping[str, Any]) -> None:
        backend, found = run.trainer.backend, self._found
        own = [_peak_host_bytes(), None]
        with warn_on_error("The card's peak memory is not known"):
            own[1] = backend.peak_memory()
        ranks = [*Group.join(backend).gather(own), (found.peak_host_bytes, found.peak_device_bytes)]
        found.peak_host_bytes, found.peak_device_bytes = (
            max(filter(None, peaks), default=None) for peaks in zip(*ranks, strict=True)
        )

    def on_save(self, run: RunState, checkpoint: Path) -> None:
        self._write(run)

    def on_finish(self, run: RunState, summary: Mapping[str, Any]) -> None:
        # A signal may have cut the last validation short.
        is_validated = run.val_set is None or run.progress.validated_step == run.progress.step
        if summary["finished"] and is_validated:
            self._found.status = "finished"

    def on_end(self, run: RunState) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and error is not self._outer_error:
            self._found.status = "diverged" if isinstance(error, DivergenceError) else "failed"
            self._found.error = error.cause if isinstance(error, UnitrainError) else repr(error)
        if run.rank == 0:
            if self._found.error:
                # It may have come in the first step.
                self._note_machine(run)
            self._read_curves(run)
            self._write(run)

    def _note_machine(self, run: RunState) -> None:
        if (machine := describe_machine(run.trainer.backend)) not in self._found.machines:
            self._found.machines.append(machine)

    def _read_curves(self, run: RunState) -> None:
        found, task = self._found, run.trainer.task
        records = list(map(json.loads, (run.folder / "metrics.jsonl").read_bytes().splitlines()))
        losses = [(record["step"], record["loss"]) for record in records if "loss" in record]
        found.losses = losses[:: -1 - len(losses) // MAX_POINTS][::-1]
        if run.progress.val:
            found.metric, found.higher_is_better = scored_metric(task, run.progress.val)
        found.validations = []
        for record in (record for record in records if "val" in record):
            score = {"score": task.score(record["val"])} if found.metric == "score" else {}
            values = {**record["val"], **score, "step": record["step"], "epoch": record["epoch"]}
            found.validations.append(
                {k: x for k, x in values.items() if isinstance(x, int | float) and math.isfinite(x)}
            )

    def _write(self, run: RunState) -> None:
        found, (samples, seconds) = self._found, self._earlier
        found.timed_samples = samples + run.timed_steps * run.batch_size
        found.timed_seconds = seconds + run.step_seconds
        found.skipped_updates = run.progress.skipped_updates
        write_json(run.folder / FILE, dataclasses.asdict(found))


def scored_metric(task: Task, metrics: Mapping[str, Any]) -> tuple[str, bool]:
    """Return the metric that the task's score is, and False if the score is its negative.

    A score that is computed in any other way is a metric of its own, `score`.
    """
    names = [name for name, x in metrics.items() if x is None or isinstance(x, int | float)]
    # Real values may tie, as top1 and top5 do at 1. Two orders rule out a minimum of several.
    matches = []
    for order in (names, names[::-1]):
        probes = {name: 1 / (math.pi + place) for place, name in enumerate(order)}
        try:
            score = task.score({**metrics, **probes})
        except (ArithmeticError, ValueError):
            score = math.nan
        matches.append({(name, score > 0) for name in names if probes[name] == abs(score)})
    return min(matches[0] & matches[1], default=("score", True))


def describe_machine(backend: Backend) -> dict[str, str]:
    provider, kind = providers()[backend.name], backend.device.kind
    processor = system_value("cpuinfo", "model name") or platform.machine()
    machine = {
        "host": platform.node(),
        "device": str(backend.device),
        "processor": f"{processor}, threads: {cpu_threads()}",
        "framework": f"{provider.framework} {sys.modules[provider.framework].__version__}",
        "unitrain": importlib.metadata.version("unitrain"),
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
    }
    if kind != "cpu" and provider.diagnosis:
        with warn_on_error("The card's name is not known"):
            findings = provider.diagnosis.check_cards(kind)
            machine["cards"] = " ".join(each.text for each in findings if each.level == "ok")
    return machine


def _peak_host_bytes() -> int | None:
    # getrusage would count what the parent held when it started this process.
    peak = system_value("self/status", "VmHWM")
    return 1024 * int(peak.split()[0]) if peak else None
