"""The callback that measures a run, once for all sinks."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from unitrain.data.images.thumbnails import holds_images, picture_of
from unitrain.engine.callbacks import Callback, RunState
from unitrain.engine.recipe import flatten
from unitrain.engine.sampling import Sampler
from unitrain.errors import ConfigError
from unitrain.monitor.config import MonitorConfig
from unitrain.monitor.events.histogram import Histogram, histogram_of_sample
from unitrain.monitor.events.mindinsight import MindInsightSink
from unitrain.monitor.events.mlflow import MlflowSink
from unitrain.monitor.events.outline import outline
from unitrain.monitor.events.sink import Measure, RunInfo, Sink
from unitrain.monitor.events.tensorboard import TensorBoardSink
from unitrain.monitor.events.tracker import Tracker
from unitrain.monitor.events.wandb import WandbSink
from unitrain.monitor.faults import warn_on_error
from unitrain.ops.spec import Array
from unitrain.utils.packages import is_installed

SINKS: dict[str, type[Sink]] = {
    "tensorboard": TensorBoardSink,
    "mindinsight": MindInsightSink,
    "mlflow": MlflowSink,
    "wandb": WandbSink,
}

# Neither viewer keeps many more, and a run of days would otherwise write gigabytes.
MOST_BULKY_EVENTS = 200
# Frozen weights never change, and to sample a large base would take as much memory again.
MOST_FROZEN = 2**25

_IMAGES = 8
_HYPERPARAMETERS = (
    *("backend", "device", "mode", "seed"),
    *("model", "data", "optimizer", "schedule", "train"),
)

Probe = Callable[[RunState], Mapping[str, Measure]]


class EventStream(Callback):
    def __init__(self, config: MonitorConfig) -> None:
        self._config = config
        for name in config.sinks:
            if issubclass(SINKS[name], Tracker) and not is_installed(name):
                raise ConfigError(
                    f"monitor.sinks has {name}, which is not installed.",
                    f'Run: pip install "unitrain[{name}]"',
                )

    def on_start(self, run: RunState) -> None:
        config = self._config
        self._resumed_at = run.progress.step
        # Opened by the first event, so that a finished run's folder stays as it is.
        self._sinks: dict[str, Sink] | None = None
        self._timed = 0, 0.0, 0.0
        self._summary: Mapping[str, Any] | None = None
        bulky = config.every * math.ceil(run.total_steps / config.every / MOST_BULKY_EVENTS)
        histograms, images = (
            bulky if every is None else every
            for every in (config.histograms_every, config.images_every)
        )
        if not any(SINKS[name].takes_bulky_events for name in config.sinks):
            histograms = images = 0
        sampler = Sampler(run.trainer.backend, run.trainer.mode)
        self._probes: dict[str, tuple[int, Probe]] = {
            "step timing": (config.every, self._timing),
            "histograms": (histograms, functools.partial(_histograms, sampler)),
            "images": (images, _images),
        }
        if 0 < histograms <= run.total_steps:
            run.sampled_gradients_every = histograms

    def on_step(self, run: RunState) -> None:
        for name, (every, probe) in list(self._probes.items()):
            if every and run.progress.step % every == 0:
                stop = functools.partial(self._probes.pop, name)
                with warn_on_error(f"The run goes on without events of {name}", stop):
                    self._write(run, probe(run))

    def on_log(self, run: RunState, record: Mapping[str, Any]) -> None:
        values = {key: value for key, value in record.items() if key not in ("step", "epoch")}
        self._write(run, numbers_of(values, "train/"))

    def on_validation(self, run: RunState, record: Mapping[str, Any]) -> None:
        self._write(run, numbers_of(record["val"], "val/"))

    def on_finish(self, run: RunState, summary: Mapping[str, Any]) -> None:
        self._summary = summary
        if self._sinks and summary["val"]:
            self._tell(self._sinks, lambda sink: sink.conclude(numbers_of(summary["val"])))

    def on_end(self, run: RunState) -> None:
        self._tell(self._sinks or {}, lambda sink: sink.close(self._summary))

    def _write(self, run: RunState, measures: Mapping[str, Measure]) -> None:
        if self._sinks is None:
            self._sinks = {}
            for name in dict.fromkeys(self._config.sinks):
                with warn_on_error(f"The run goes on without events for {name}"):
                    self._sinks[name] = SINKS[name](_run_info(run, self._resumed_at, self._config))
        if measures:
            self._tell(self._sinks, lambda sink: sink.write(run.progress.step, measures))

    @staticmethod
    def _tell(sinks: dict[str, Sink], action: Callable[[Sink], None]) -> None:
        for name, sink in list(sinks.items()):
            drop = functools.partial(sinks.pop, name)
            with warn_on_error(f"The run goes on without events for {name}", drop):
                action(sink)

    def _timing(self, run: RunState) -> dict[str, Measure]:
        before, self._timed = self._timed, (run.timed_steps, run.step_seconds, run.loading_seconds)
        steps, seconds, loading = (new - old for new, old in zip(self._timed, before, strict=True))
        if not steps:
            return {}
        return {
            "time/step_ms": 1000 * seconds / steps,
            "time/loading_ms": 1000 * loading / steps,
            "time/samples_per_second": steps * run.batch_size / seconds,
        }


def numbers_of(metrics: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Return the metrics that make a curve."""
    return {
        prefix + name: float(value)
        for name, value in metrics.items()
        if isinstance(value, int | float) and name != "count"
    }


def _histograms(sampler: Sampler, run: RunState) -> dict[str, Measure]:
    parameters = run.trainer.model.parameters()

    def of(kind: str, arrays: Mapping[str, Array]) -> dict[str, Histogram]:
        return {
            f"{kind}/{n}": histogram_of_sample(x, parameters[n].size) for n, x in arrays.items()
        }

    few_frozen = sum(p.size for p in parameters.values() if not p.trainable) <= MOST_FROZEN
    shown = {n: p for n, p in parameters.items() if p.trainable or few_frozen}
    weights = of("weights", sampler({n: p for n, p in shown.items() if p.dtype == "float32"}))
    # Another callback may have asked for the gradients of other steps.
    if run.gradients_every and run.progress.step % run.gradients_every:
        return {**weights}
    gradients = of("gradients", run.trainer.gradients(sampled=True))
    squares = sum(math.inf if each.not_finite else each.squares for each in gradients.values())
    norm = math.inf if math.isnan(squares) else math.sqrt(squares)
    return {**weights, **gradients, "train/gradient_norm": norm}


def _images(run: RunState) -> dict[str, Measure]:
    return {
        f"batch/{name}": picture_of(
            array[:_IMAGES], getattr(run.trainer.task, "preprocessing", None)
        )
        for name, array in run.batch.items()
        if holds_images(array)
    }


def _run_info(run: RunState, resumed_at: int, config: MonitorConfig) -> RunInfo:
    trainer = run.trainer
    settings = {
        "model.name": type(trainer.model).__name__,
        "optimizer.name": type(trainer.optimizer).__name__.lower(),
    }
    given = flatten({key: run.settings.get(key) for key in _HYPERPARAMETERS})
    hyperparameters: dict[str, bool | float | str] = {
        **settings,
        **{
            k: v if isinstance(v, int | float) else str(v)
            for k, v in given.items()
            if v is not None
        },
        "optimizer.lr": trainer.optimizer.lr,
        "train.epochs": run.epochs,
        "data.batch_size": run.batch_size,
        "devices": run.world,
    }
    graph = trainer.graph()
    return RunInfo(run.folder, resumed_at, hyperparameters, outline(graph) if graph else [], config)
