"""From the settings to the objects of a training: shipped ones, or those that `_target_` names."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from unitrain.cli.own_model import own_model
from unitrain.cli.sources import data_for, data_of_model, pretrained_weights
from unitrain.cli.tasks import new_task, trained_task
from unitrain.config.loading import ResolvedConfig
from unitrain.config.targets import TARGET, Target
from unitrain.data import Dataset, Preprocessing, Splits
from unitrain.data.framework_datasets import indexable
from unitrain.errors import ConfigError
from unitrain.models import Weights, build_model
from unitrain.models.build import freeze
from unitrain.nn import Module
from unitrain.optim import Optimizer, Schedule
from unitrain.tasks import Task
from unitrain.tasks.registry import default_task, task_class
from unitrain.train import Callback

log = logging.getLogger(__name__)


class Data(NamedTuple):
    train: Dataset
    val: Dataset | None
    classes: Sequence[str]
    """Empty if the data does not say."""
    preprocessing: Preprocessing | None
    origin: dict[str, Any]


class Assembly(NamedTuple):
    model: Module
    """Variables that `model.pretrained` did not fill still wait for `init`."""
    task: Task
    train: Dataset
    val: Dataset | None
    optimizer: Optimizer
    schedule: Schedule
    origin: dict[str, Any]
    """Where model and data come from, which a resume must match."""


def assemble(resolved: ResolvedConfig) -> Assembly:
    config = resolved.config
    if resolved.withheld:
        raise ConfigError(
            f"{config.run} has a _target_ for {', '.join(resolved.withheld)}, and code is never "
            "taken from a stored file.",
            f"Name it again, or trust the run's own config with --config-dir {config.run}.",
        )
    weights = pretrained_weights(config)
    optimizer = _own(resolved, "optimizer", Optimizer) or config.optimizer
    schedule = _schedule(resolved)
    data = _own_data(resolved) or _shipped_data(resolved, weights)
    known = {"classes": data.classes, "preprocessing": data.preprocessing}
    task = _own_task(resolved, label_smoothing=config.train.label_smoothing, **known)
    task = task or new_task(config, data.classes, data.preprocessing, weights, data.train)
    source = config.replaced.get("model", {"name": config.model.name})
    origin = {"model": {**source, "pretrained": weights and _digest(weights)}, **data.origin}
    model = _model(resolved, data, weights, task)
    return Assembly(model, task, data.train, data.val, optimizer, schedule, origin)


def callbacks_of(resolved: ResolvedConfig) -> list[Callback]:
    """The user's come first, so that what they write is there when the platform's upload it."""
    own = [
        _build(resolved, f"callbacks.{name}", target, Callback)
        for name, target in resolved.config.callbacks.items()
        if target is not None
    ]
    return [*own, *resolved.callbacks]


def stored_and_own_task(
    resolved: ResolvedConfig, description: Mapping[str, Any]
) -> tuple[Task, Task | None]:
    """Return the task that `description` restores, else the default; and `task._target_`'s."""
    restores = resolved.config.task is None or task_class(description.get("name"))
    stored = trained_task(resolved, description) if restores else default_task()
    smoothing = description.get("label_smoothing", 0.0)
    return stored, _own_task(resolved, label_smoothing=smoothing, **stored.data_arguments())


def task_and_data(
    resolved: ResolvedConfig, description: Mapping[str, Any], origin: str
) -> tuple[Task, Data]:
    """Return what scores a trained model, whose task described itself as `description`."""
    stored, task = stored_and_own_task(resolved, description)
    if task is None and "loss" in description:
        log.warning(
            "Any loss here is cross entropy, but %s was trained on %s.", origin, description["loss"]
        )
    data = _own_data(resolved) or _of_splits(data_of_model(resolved, stored, origin), {})
    return task or stored, data


def _own_task(resolved: ResolvedConfig, **offered: Any) -> Task | None:
    target = resolved.config.task
    return None if target is None else _build(resolved, "task", target, Task, **offered)


def _of_splits(splits: Splits, origin: dict[str, Any]) -> Data:
    return Data(splits.train, splits.val, splits.classes, splits.preprocessing, origin)


def _own_data(resolved: ResolvedConfig) -> Data | None:
    target = resolved.config.replaced.get("data")
    if target is None:
        return None
    made = target.build("data", resolved.config_dir, seed=resolved.config.seed)
    origin = {"data source": {key: value for key, value in target.items() if key != "root"}}
    if isinstance(made, Splits):
        return _of_splits(made, origin)
    train, val = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if isinstance(train, Mapping | str) or not hasattr(train, "__len__"):
        raise _wrong_kind("data", target, train, "a dataset, or a tuple (train, val) of them")
    classes = tuple(map(str, getattr(train, "classes", ())))
    return Data(indexable(train), None if val is None else indexable(val), classes, None, origin)


def _shipped_data(resolved: ResolvedConfig, weights: Weights | None) -> Data:
    config = resolved.config
    data = data_for(config, weights, num_classes=config.model.num_classes)
    origin = {"data": {**config.data.content_settings(), "content": data.fingerprint}}
    return _of_splits(data, origin)


def _model(resolved: ResolvedConfig, data: Data, weights: Weights | None, task: Task) -> Module:
    config = resolved.config.model
    count = config.num_classes or len(data.classes) or None
    shape = data.preprocessing.input_shape if data.preprocessing else None
    known = {"num_classes": count, "input_shape": shape, "in_channels": shape and shape[0]}
    if target := resolved.config.replaced.get("model"):
        model = own_model(resolved, **known)
        if not isinstance(model, Module):
            raise _wrong_kind("model", target, model, "a unitrain Module, a Cell or a Layer")
        if weights is not None:
            model.load_state(weights.state)
        freeze(model, config.freeze)
        return model
    if count is None:
        raise ConfigError(
            f"model={config.name} needs the number of classes, and the data does not say it.",
            "Set model.num_classes, or give the training set an attribute `classes`.",
        )
    return build_model(
        config,
        num_classes=count,
        input_shape=shape or _image_shape(data.train, task),
        weights=weights,
        classes=data.classes,
    )


def _image_shape(dataset: Dataset, task: Task) -> tuple[int, int, int]:
    shape = task.collate([dataset[0]])[task.inputs[0]].shape[1:]
    if len(shape) != 3:
        raise ConfigError(
            f"The shipped models take images of (channels, height, width), not of {shape}.",
            f"Reshape the samples, or name a model of your own with model.{TARGET}=.",
        )
    return shape[0], shape[1], shape[2]


def _schedule(resolved: ResolvedConfig) -> Schedule:
    target = resolved.config.replaced.get("schedule")
    if target is None:
        return resolved.config.schedule
    schedule: Schedule = target.build("schedule", resolved.config_dir)
    if not callable(schedule):
        expected = "a function of (steps_done, steps_per_epoch, total_steps)"
        raise _wrong_kind("schedule", target, schedule, expected)
    return schedule


def _own(resolved: ResolvedConfig, section: str, kind: type, **offered: Any) -> Any:
    target = resolved.config.replaced.get(section)
    return None if target is None else _build(resolved, section, target, kind, **offered)


def _build(resolved: ResolvedConfig, key: str, target: Target, kind: type, **offered: Any) -> Any:
    made = target.build(key, resolved.config_dir, **offered)
    if not isinstance(made, kind):
        raise _wrong_kind(key, target, made, f"a unitrain {kind.__name__}")
    return made


def _wrong_kind(key: str, target: Target, made: object, expected: str) -> ConfigError:
    return ConfigError(
        f"{key}.{TARGET} is {target[TARGET]}, which gives a {type(made).__name__}.",
        f"It must give {expected}.",
    )


def _digest(weights: Weights) -> str:
    digest = hashlib.sha256()
    for _, array in sorted(weights.state.items()):
        digest.update(array.tobytes())
    return f"weights {digest.hexdigest()[:16]}"
