"""Refusing a Trainer's arguments of the wrong kind, which would fail later and obscurely."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unitrain.errors import ConfigError, DataError
from unitrain.monitor.config import MonitorConfig
from unitrain.optim import Optimizer
from unitrain.tasks import Task
from unitrain.train.callbacks import Callback
from unitrain.train.config import CheckpointConfig, TrainConfig

_BUILT_IN = ("model", "optimizer", "task", "backend", "mode", "seed")
_BUILT_IN_SETTINGS = (
    *("label_smoothing", "accumulate", "clip_norm", "ema", "deterministic", "amp", "dtype"),
    *("jit_level", "sync_bn", "profile", "sanity"),
)


def require_kinds(
    optimizer: object,
    task: object,
    schedule: object,
    train: object,
    checkpoint: object,
    monitor: object,
    callbacks: Sequence[object],
) -> None:
    _require_instance("optimizer", optimizer, Optimizer, "optim.AdamW()")
    optional: list[tuple[str, object, Any, str]] = [
        ("task", task, Task, "Supervised(loss)"),
        ("schedule", schedule, Callable, "optim.Cosine()"),
        ("train", train, TrainConfig, "TrainConfig(ema=0.999)"),
        ("checkpoint", checkpoint, CheckpointConfig, "CheckpointConfig(keep=3)"),
        ("monitor", monitor, MonitorConfig, "MonitorConfig(every=32)"),
    ]
    for name, value, kind, example in optional:
        if value is not None:
            _require_instance(name, value, kind, example)
    _require_instance("callbacks", callbacks, Sequence, "[MyCallback()]")
    for callback in callbacks:
        _require_instance("A callback", callback, Callback, "MyCallback(), of a Callback subclass")


def _require_instance(name: str, value: object, kind: Any, example: str) -> None:
    if isinstance(value, type):
        raise ConfigError(
            f"{name} is the class {value.__name__}.", f"Give an instance: {value.__name__}(...)."
        )
    if not isinstance(value, kind):
        raise ConfigError(f"{name} is a {type(value).__name__}.", f"Give one like {example}.")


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


def require_inputs(batch: object, names: Sequence[str]) -> None:
    if not isinstance(batch, Mapping) or not all(name in batch for name in names):
        found = list(batch) if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
        raise DataError(
            f"The batch is {found}, but the task takes {list(names)}.",
            f"Give a dict of arrays, such as {{{names[0]!r}: rows}}.",
        )
