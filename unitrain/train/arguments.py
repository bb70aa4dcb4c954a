"""Checking a Trainer's arguments. One of the wrong kind would fail later and obscurely."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unitrain.backend import Backend, providers
from unitrain.engine.callbacks import Callback
from unitrain.engine.config import CheckpointConfig, TrainConfig
from unitrain.errors import BackendError, ConfigError, DataError
from unitrain.graph.function import Mode
from unitrain.interop.imported.module import as_module
from unitrain.interop.wrap_native import natives_in
from unitrain.monitor.config import MonitorConfig
from unitrain.nn import Module
from unitrain.optim import Optimizer
from unitrain.tasks import Task, registry

log = logging.getLogger(__name__)

_BUILT_IN = ("model", "optimizer", "task", "backend", "mode", "seed")
_BUILT_IN_SETTINGS = (
    *("label_smoothing", "accumulate", "clip_norm", "ema", "deterministic", "amp", "dtype"),
    *("jit_level", "sync_bn", "profile", "sanity", "class_weights"),
)
_OPTIONAL: dict[str, tuple[Any, str]] = {
    "task": (Task, registry.EXAMPLE),
    "schedule": (Callable, "optim.Cosine()"),
    "train": (TrainConfig, "TrainConfig(ema=0.999)"),
    "checkpoint": (CheckpointConfig, "CheckpointConfig(keep=3)"),
    "monitor": (MonitorConfig, "MonitorConfig(every=32)"),
}


def require_kinds(optimizer: object, callbacks: Sequence[object], **optional: object) -> None:
    _require_instance("optimizer", optimizer, Optimizer, "optim.AdamW()")
    for name, value in optional.items():
        if value is not None:
            _require_instance(name, value, *_OPTIONAL[name])
    _require_instance("callbacks", callbacks, Sequence, "[MyCallback()]")
    for callback in callbacks:
        _require_instance("A callback", callback, Callback, "MyCallback(), of a Callback subclass")


def _require_instance(name: str, value: object, kind: Any, example: str) -> None:
    if isinstance(value, type):
        raise ConfigError(
            f"{name} is the class {value.__name__}.", f"Give an instance: {value.__name__}(...)."
        )
    if not isinstance(value, kind):
        package = type(value).__module__.partition(".")[0]
        owner = (
            f" of {package}" if any(p.framework == package for p in providers().values()) else ""
        )
        raise ConfigError(
            f"{name} is a {type(value).__name__}{owner}.", f"Give one like {example}."
        )


def require_effect(name: str, old: Any, new: Any, is_fitting: bool) -> None:
    """Refuse to replace an attribute of a Trainer that it would go on without."""
    if new is old:
        return
    if name == "config" and not is_fitting:
        same = {key: getattr(old, key) for key in _BUILT_IN_SETTINGS}
        is_ignored = dataclasses.replace(new, **same) != new
    else:
        read_once = ("config", "checkpointing", "callbacks", "out") if is_fitting else ()
        is_ignored = name in (*_BUILT_IN, *read_once) and new != old
    if is_ignored:
        raise ConfigError(
            f"Replacing trainer.{name} would have no effect{' during fit' * is_fitting}.",
            "Make a new Trainer. The model's layers and the optimizer's settings can be changed.",
        )


def task_for(task: Task | None, config: TrainConfig) -> Task:
    """The settings of the loss go to the default task. Any other must have them already."""
    smoothing, weights = config.label_smoothing, config.class_weights
    task = task or registry.default_task(smoothing, weights)
    if not smoothing and weights is None:
        return task
    known = task.describe()
    if smoothing and smoothing != known.get("label_smoothing"):
        lost = "label_smoothing"
    elif weights is not None and not _has_weights(known.get("class_weights"), weights):
        lost = "class_weights"
    else:
        return task
    raise ConfigError(f"train.{lost} reaches only the default task.", "Pass it to your task.")


def _has_weights(found: Sequence[float] | None, asked: Sequence[float] | str) -> bool:
    return found is not None and (isinstance(asked, str) or list(found) == list(asked))


def require_inputs(batch: object, names: Sequence[str]) -> None:
    if not isinstance(batch, Mapping) or not all(name in batch for name in names):
        found = list(batch) if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
        raise DataError(
            f"The batch is {found}, but the task takes {list(names)}.",
            f"Give a dict of arrays, such as {{{names[0]!r}: rows}}.",
        )


def with_length(config: TrainConfig, epochs: int | None, steps: int | None) -> TrainConfig:
    if epochs is not None and steps is not None:
        raise ConfigError(f"fit got both epochs={epochs} and steps={steps}.", "Give one of them.")
    if epochs is not None:
        return dataclasses.replace(config, epochs=epochs, steps=None)
    return config if steps is None else dataclasses.replace(config, steps=steps)


def warn_of_long_warmup(schedule: object, steps_per_epoch: int, steps: int) -> None:
    """It is given in epochs, of which a run in steps may take only a small part."""
    if (warmup := round(getattr(schedule, "warmup_epochs", 0) * steps_per_epoch)) > steps:
        log.warning(
            f"The warm-up takes {warmup} steps, and the run only {steps}. "
            f"schedule.warmup_epochs={steps / steps_per_epoch / 10:.2g} is a tenth of the run."
        )


def adopt(
    model: Any, backend: Backend | str | None, mode: Mode, config: TrainConfig
) -> tuple[Module, Backend | str | None, Mode]:
    """Return the model as a Module, its backend, and the mode of the functions that call it.

    Those are eager around a native model. In graph mode, its framework compiles the model itself.
    """
    model = as_module(model)
    natives = natives_in(model).values()
    for native in natives:
        backend = backend or native.backend
        name = backend if isinstance(backend, str) else backend.name
        if name != native.backend:
            raise BackendError(
                f"The backend is {name}, but {native.title} trains and resumes only on its own.",
                f"Use backend={native.backend}. To move between backends, write a unitrain Module.",
            )
        native.jit = mode == "graph"
    for key in ("amp", "sync_bn"):
        if natives and getattr(config, key) != getattr(type(config), key):
            raise ConfigError(
                f"train.{key} changes a model's graph, and a native model has none.",
                "Leave it out, and set the model up with its framework's own tools.",
            )
    return model, backend, "eager" if natives and mode == "graph" else mode
