"""The commands' route for text: from weights and settings to the data, the task and the model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from unitrain.cli.tasks import new_task, require_suitable_data, task_of_data
from unitrain.config.schema import Config
from unitrain.data.text import TextSplits, load_text_data
from unitrain.errors import ConfigError, DataError
from unitrain.graph.frozen import FrozenModel
from unitrain.models import Weights
from unitrain.models.config import IMPORTED, ModelConfig
from unitrain.models.freezing import freeze
from unitrain.models.text.building import build_text_model
from unitrain.models.text.families import (
    is_text_model,
    kind_of,
    max_positions,
    require_kind,
    shipped_name,
)
from unitrain.models.text.pretrained import tokenizer_of
from unitrain.nn import Module
from unitrain.ops.free_sizes import Length
from unitrain.ops.spec import Spec
from unitrain.tasks.registry import SHIPPED
from unitrain.tasks.task import Task, TextSetup

# Any length would do for a trace, in which it is free.
_TRACED_LENGTH = 16


def has_text_model(weights: Weights | None) -> bool:
    return weights is not None and is_text_model(weights.config)


def text_arguments(config: Config, weights: Weights | None) -> dict[str, Any]:
    """Return what `load_text_data` needs to know of the model."""
    if weights is None or not (has_text_model(weights) or weights.tokenizer):
        found = f"{weights.source} is no text model" if weights else "model.pretrained is not set"
        raise ConfigError(
            f"data={config.data.name} needs a text model with its tokenizer, and {found}.",
            "Name one, such as model.pretrained=google-bert/bert-base-uncased for data=text, or "
            "model.pretrained=HuggingFaceTB/SmolLM2-135M-Instruct for data=chat and corpus.",
        )
    require_kind(weights.config, task_of_data(config).text_model_kind, weights.source)
    return {"tokenizer": tokenizer_of(weights), "max_positions": max_positions(weights.config)}


def text_data(
    config: Config, weights: Weights | None, classes: Sequence[str] | None = None
) -> tuple[TextSplits, TextSetup]:
    known = text_arguments(config, weights)
    data = load_text_data(config.data, seed=config.seed, classes=classes, **known)
    # A trained head is kept if only the order of its classes differs.
    theirs = weights.classes if weights else None
    if theirs and theirs != data.classes and set(theirs) == set(data.classes):
        data = load_text_data(config.data, seed=config.seed, classes=theirs, **known)
    if config.model.num_classes not in (None, len(data.classes)):
        raise ConfigError(
            f"model.num_classes is {config.model.num_classes}, but the data has "
            f"{len(data.classes) or 'no'} classes.",
            "Leave it out.",
        )
    limits = data.max_length, known["max_positions"]
    return data, TextSetup(data.tokenizer, *limits, data.columns, config.data.pack)


def data_as_in_training(
    config: Config, description: Mapping[str, Any], known: Mapping[str, Any]
) -> TextSplits:
    """Load data for a trained model, whose task has this description and these arguments."""
    length = config.data.max_length or description.get("max_length")
    settings = dataclasses.replace(config.data, max_length=length)
    data = load_text_data(settings, seed=config.seed, **known)
    if (columns := description.get("columns")) and len(columns) != len(data.columns):
        raise DataError(
            f"The model was trained on {' and '.join(columns)}, and the data has "
            f"{' and '.join(data.columns)}. Pairs and single texts do not mix.",
            "Name the columns with data.text_column.",
        )
    return data


def task_of_text_model(config: Config, weights: Weights) -> type[Task]:
    """Text data decides the task. Without any, the model is what it was saved as."""
    if config.data.is_text:
        return task_of_data(config)
    kind = "classifier" if config.model.num_classes else kind_of(weights.config)
    return next(task for task in SHIPPED if task.text_model_kind == kind)


def require_text_data(config: Config, weights: Weights) -> None:
    require_suitable_data(config, task_of_text_model(config, weights), weights.source)


def text_model(
    config: Config, weights: Weights, classes: Sequence[str], reset_head: bool = True
) -> Module:
    """The architecture must be settled. The weights' adapters are not added here."""
    _require_family(config.model, weights)
    kind = task_of_text_model(config, weights).text_model_kind
    assert kind is not None
    model = build_text_model(
        weights,
        kind,
        imported=config.model.name == IMPORTED,
        num_classes=config.model.num_classes,
        classes=classes or None,
        reset_head=reset_head,
        seed=config.seed,
    )
    freeze(model, config.model.freeze)
    return model


def text_task(
    config: Config, weights: Weights, classes: Sequence[str], text: TextSetup | None
) -> Task:
    limit = max_positions(weights.config)
    length = config.data.max_length or weights.task.get("max_length") or limit
    text = text or TextSetup(tokenizer_of(weights), length, limit, weights.task.get("columns", ()))
    return new_task(config, classes, None, weights, None, text, task_of_text_model(config, weights))


def traced(model: Module, task: Task) -> FrozenModel:
    """Trace it in evaluation mode, with a free batch size and a free length."""
    specs = dict.fromkeys(task.inputs, Spec((2, _TRACED_LENGTH), "int32"))
    lengths = {"L": Length([(name, 1) for name in task.inputs], [_TRACED_LENGTH])}
    model.eval()
    return FrozenModel.trace(
        lambda **inputs: task.predict(model, inputs), specs, model.variables(), lengths
    )


def _require_family(config: ModelConfig, weights: Weights) -> None:
    if config.name not in (IMPORTED, shipped_name(weights.config)):
        raise ConfigError(
            f"{weights.source} has model_type={weights.config.get('model_type')}, which is not of "
            f"model={config.name}.",
            "Leave model= out.",
        )
