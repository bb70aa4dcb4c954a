"""From the settings to the objects of a training: shipped ones, or those that `_target_` names."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from unitrain.cli import text_models
from unitrain.cli.own_model import own_model
from unitrain.cli.sources import (
    data_for,
    data_of_model,
    pretrained_weights,
    settings_of,
    with_model_of,
)
from unitrain.cli.tasks import new_task, trained_task
from unitrain.config.loading import ResolvedConfig, with_lora_defaults
from unitrain.config.schema import Config
from unitrain.config.targets import TARGET, Target
from unitrain.data import Dataset, Preprocessing, Splits
from unitrain.data.dataset import class_counts
from unitrain.data.iterables import for_validation, indexable, is_dataset
from unitrain.data.text import TextSplits
from unitrain.errors import ConfigError
from unitrain.interop import ImportedModule
from unitrain.models import Weights, build_model
from unitrain.models.adapting import adapt_for_training
from unitrain.models.architecture import require_shipped_network
from unitrain.models.catalog import InputShape
from unitrain.models.config import AUTO, IMPORTED, LoraConfig, ModelConfig
from unitrain.models.fine_tuning import DETECTOR_EPOCHS, fine_tuning_optimizer
from unitrain.models.freezing import freeze
from unitrain.models.imported import build_imported, load_by_name
from unitrain.nn import Module
from unitrain.optim import Optimizer, Schedule
from unitrain.tasks import Task
from unitrain.tasks.class_weights import resolve_class_weights
from unitrain.tasks.registry import default_task, task_class
from unitrain.tasks.task import TextSetup
from unitrain.train import Callback

log = logging.getLogger(__name__)


class Data(NamedTuple):
    train: Dataset
    val: Dataset | None
    classes: Sequence[str]
    """Empty if the data does not say."""
    preprocessing: Preprocessing | None
    origin: dict[str, Any]
    text: TextSetup | None = None
    sources: Mapping[str, str] = MappingProxyType({})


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
    config: Config
    """With the architecture and the optimizer that follow from the weights."""
    classes: Sequence[str] = ()
    sources: Mapping[str, str] = MappingProxyType({})
    """Where train and val come from, if the data says."""


def assemble(resolved: ResolvedConfig) -> Assembly:
    config = resolved.config
    if resolved.withheld:
        raise ConfigError(
            f"{config.run} has a _target_ for {', '.join(resolved.withheld)}, and code is never "
            "taken from a stored file.",
            f"Name it again, or trust the run's own config with --config-dir {config.run}.",
        )
    weights = pretrained_weights(config)
    config = with_model_of(config, weights)
    is_from_weights = resolved.config.model.name in (AUTO, IMPORTED)
    resolved = resolved._replace(config=config)
    if weights and weights.adapters and not config.model.lora.merge:
        config = (resolved := with_lora_defaults(resolved)).config
    own_optimizer = _own(resolved, "optimizer", Optimizer)
    schedule = _schedule(resolved)
    data, task = data_and_task(resolved, weights)
    source = config.replaced.get("model", {"name": config.model.name})
    digest = weights and f"weights {weights.digest()}"
    origin = {"model": {**source, "pretrained": digest}, **data.origin}
    origin["model"] |= _adaptation(config.model)
    count = config.model.num_classes or len(data.classes) or None
    model = model_for(
        resolved, weights, data.classes, count, input_shape(config, weights, data, task)
    )
    adapt_for_training(model, config.model, weights)
    is_published = bool(weights and weights.library) and "model" not in config.replaced
    if is_from_weights or is_published:
        config = _for_fine_tuning(config, model, resolved.stated.get("optimizer") or {})
    if is_published and not {"epochs", "steps"} & set(resolved.stated.get("train", ())):
        log.info("No length is set, so this fine-tunes with train.epochs=%d.", DETECTOR_EPOCHS)
        train = dataclasses.replace(config.train, epochs=DETECTOR_EPOCHS)
        config = dataclasses.replace(config, train=train)
    optimizer = own_optimizer or config.optimizer
    return Assembly(
        model,
        task,
        data.train,
        data.val,
        optimizer,
        schedule,
        origin,
        config,
        data.classes,
        data.sources,
    )


def data_and_task(resolved: ResolvedConfig, weights: Weights | None) -> tuple[Data, Task]:
    config = resolved.config
    data = _own_data(resolved) or _shipped_data(resolved, weights)
    known: dict[str, Any] = {"classes": data.classes, "preprocessing": data.preprocessing}
    known |= data.text._asdict() if data.text else {}
    if config.task is not None and (factors := config.train.class_weights) is not None:
        counts = functools.partial(class_counts, data.train, len(data.classes))
        known["class_weights"] = resolve_class_weights(factors, data.classes, counts)
    task = _own_task(resolved, label_smoothing=config.train.label_smoothing, **known)
    parts = data.classes, data.preprocessing, weights, data.train, data.text
    return data, task or new_task(config, *parts)


def _adaptation(config: ModelConfig) -> dict[str, Any]:
    """Settings at their defaults are left out, as they are in the recipes of older runs."""
    lora = dataclasses.replace(config.lora, adapters=None)
    settings: dict[str, Any] = {} if lora == LoraConfig() else {"lora": dataclasses.asdict(lora)}
    return settings if config.dtype == ModelConfig.dtype else {**settings, "dtype": config.dtype}


def _for_fine_tuning(config: Config, model: Module, stated: Mapping[str, Any]) -> Config:
    if stated.keys() & {"name", TARGET}:
        return config
    optimizer = fine_tuning_optimizer(config.model, model, config.optimizer)
    if optimizer is None:
        return config
    if stated:
        if type(optimizer) is not type(config.optimizer):
            log.warning(
                "With optimizer.%s set, the optimizer is momentum at a learning rate of %g, and "
                "not the AdamW that fine-tunes by default. optimizer=adamw chooses that.",
                *(next(iter(stated)), config.optimizer.lr),
            )
        return config
    scales = ",".join(f"{pattern}:{scale:g}" for pattern, scale in optimizer.lr_scales.items())
    log.info(
        "No optimizer is set, so this fine-tunes with optimizer=adamw optimizer.lr=%g "
        "optimizer.decay_vectors=false 'optimizer.lr_scales={%s}'.",
        *(optimizer.lr, scales),
    )
    return dataclasses.replace(config, optimizer=optimizer)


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
    known = {"label_smoothing": description.get("label_smoothing", 0.0), **stored.data_arguments()}
    if factors := description.get("class_weights"):
        known["class_weights"] = factors
    return stored, _own_task(resolved, **known)


def task_and_data(
    resolved: ResolvedConfig, description: Mapping[str, Any], origin: str
) -> tuple[Task, Data]:
    """Return what scores a trained model, whose task described itself as `description`."""
    stored, task = stored_and_own_task(resolved, description)
    if task is None and (loss := _other_loss(resolved.config, description)):
        log.warning("Any loss here is cross entropy, but %s was trained on %s.", origin, loss)
    data = _own_data(resolved) or _of_splits(data_of_model(resolved, stored, origin), {})
    return task or stored, data


def _other_loss(config: Config, description: Mapping[str, Any]) -> str | None:
    """A task stores only the name of its loss. The run's config may tell the arguments."""
    name: str | None = description.get("loss")
    if name != "cross_entropy":
        return name
    task = settings_of(config.run).get("task") if config.run else None
    plain = {TARGET: "unitrain.ops.cross_entropy", "_partial_": True}
    is_plain = isinstance(task, Mapping) and task.get("loss") == plain
    return None if is_plain else "a function of that kind whose arguments may differ"


def _own_task(resolved: ResolvedConfig, **offered: Any) -> Task | None:
    target = resolved.config.task
    return None if target is None else _build(resolved, "task", target, Task, **offered)


def _of_splits(splits: Splits | TextSplits, origin: dict[str, Any]) -> Data:
    preprocessing = splits.preprocessing if isinstance(splits, Splits) else None
    return Data(
        splits.train,
        splits.val,
        splits.classes,
        preprocessing,
        origin,
        sources=splits.inventory.sources,
    )


def _own_data(resolved: ResolvedConfig) -> Data | None:
    target = resolved.config.replaced.get("data")
    if target is None:
        return None
    made = target.build("data", resolved.config_dir, seed=resolved.config.seed)
    origin = {"data source": {key: value for key, value in target.items() if key != "root"}}
    if isinstance(made, Splits | TextSplits):
        return _of_splits(made, origin)
    train, val = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if isinstance(train, Mapping | str) or not is_dataset(train):
        raise _wrong_kind("data", target, train, "a dataset, or a tuple (train, val) of them")
    classes = tuple(map(str, getattr(train, "classes", ())))
    val = None if val is None else for_validation(val)
    return Data(indexable(train, resolved.config.seed), val, classes, None, origin)


def _shipped_data(resolved: ResolvedConfig, weights: Weights | None) -> Data:
    config = resolved.config
    data: Splits | TextSplits
    if config.data.is_text:
        data, text = text_models.text_data(config, weights)
    else:
        data, text = data_for(config, weights, num_classes=config.model.num_classes), None
    origin = {"data": {**config.data.content_settings(), "content": data.fingerprint}}
    return _of_splits(data, origin)._replace(text=text)


def model_for(
    resolved: ResolvedConfig,
    weights: Weights | None,
    classes: Sequence[str],
    count: int | None,
    shape: InputShape | None,
) -> Module:
    """The architecture must be settled. Only a user's own model can do without count and shape."""
    config, seed = resolved.config.model, resolved.config.seed
    if "model" in resolved.config.replaced:
        return _own_model(resolved, weights, count, shape)
    if weights and text_models.has_text_model(weights):
        return text_models.text_model(resolved.config, weights, classes)
    if weights and _is_saved_import(resolved.config, weights):
        return build_imported(config, weights, count, shape, classes, seed=seed)
    if count is None:
        raise ConfigError(
            f"model={config.name} needs the number of classes, and the data does not say it.",
            "Set model.num_classes, or give the training set an attribute `classes`.",
        )
    assert shape is not None
    return build_model(
        config, num_classes=count, input_shape=shape, weights=weights, classes=classes, seed=seed
    )


def _own_model(
    resolved: ResolvedConfig, weights: Weights | None, count: int | None, shape: InputShape | None
) -> Module:
    model: object = own_model(
        resolved, num_classes=count, input_shape=shape, in_channels=shape and shape[0]
    )
    if not isinstance(model, Module):
        expected = "a unitrain Module, a Cell, a Layer or a torch.nn.Module"
        raise _wrong_kind("model", resolved.config.replaced["model"], model, expected)
    if weights is not None and isinstance(model, ImportedModule):
        load_by_name(model, weights, count)
    elif weights is not None:
        require_shipped_network(weights)
        model.load_state(weights.state)
    freeze(model, resolved.config.model.freeze)
    return model


def _is_saved_import(config: Config, weights: Weights | None) -> bool:
    return config.model.name == IMPORTED and bool(
        weights and weights.imported and weights.imported.file
    )


def input_shape(
    config: Config, weights: Weights | None, data: Data, task: Task
) -> InputShape | None:
    if data.preprocessing:
        return data.preprocessing.input_shape
    is_text = text_models.has_text_model(weights)
    if is_text or "model" in config.replaced or _is_saved_import(config, weights):
        return None
    shape = task.collate([data.train[0]])[task.inputs[0]].shape[1:]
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
