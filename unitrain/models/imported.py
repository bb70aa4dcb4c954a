"""Pretrained models that are not shipped: from transformers or timm, or from a saved import."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unitrain import interop, nn
from unitrain.errors import CheckpointError
from unitrain.interop import ImportedModule
from unitrain.models.adapters import lora_metadata
from unitrain.models.config import ModelConfig
from unitrain.models.formats.model_configs import class_count, library_of, refuse_own_code
from unitrain.models.formats.renaming import State
from unitrain.models.freezing import freeze
from unitrain.models.head import keeps_head
from unitrain.models.import_info import ImportInfo
from unitrain.models.libraries import load_library, missing_packages
from unitrain.models.text.bert import BertClassifier
from unitrain.models.text.decoder import Decoder
from unitrain.models.weights import Weights
from unitrain.ops.spec import Shape
from unitrain.utils.seeding import generator

# Small, so that the first gradients do not undo what the other layers have learnt.
_HEAD_WEIGHTS = nn.init.normal(0.01)


def build_imported(
    config: ModelConfig,
    weights: Weights,
    num_classes: int | None,
    input_shape: Shape | None,
    classes: Sequence[str] | None = None,
    reset_head: bool = True,
    seed: int = 0,
) -> ImportedModule:
    """As `build_model`. Only a saved import can do without the classes and the input's shape."""
    info = weights.imported
    assert info is not None
    library = library_of(info.config or {})
    obstacle = _why_not_from_file(info, weights.source, num_classes, input_shape)
    if obstacle is None:
        model, theirs = _from_file(info, weights)
    elif info.file and (library is None or missing_packages(library)):
        raise obstacle
    else:
        num_classes, input_shape = num_classes or info.num_classes, input_shape or info.input_shape
        if num_classes is None or input_shape is None:
            raise obstacle
        model, theirs = _from_library(info, weights, num_classes, input_shape)
    head = info_of(model).head
    if head and not theirs and not reset_head:
        raise CheckpointError(
            f"{weights.source} has no trained head.", "Fine-tune it first, which gives it one."
        )
    ours = info_of(model).num_classes or 0
    is_new = bool(head) and not keeps_head(theirs, ours, weights, classes, reset_head)
    if is_new:
        _reset(model, head, seed)
    update_info(model, head_is_new=is_new)
    freeze(model, config.freeze)
    return model


def info_of(model: object) -> ImportInfo:
    """It is empty, except for imported models and pretrained text models."""
    has_metadata = isinstance(model, ImportedModule | BertClassifier | Decoder)
    return ImportInfo.of(vars(model)["metadata"] if has_metadata else {}) or ImportInfo()


def update_info(model: ImportedModule, **changes: Any) -> None:
    model.metadata.update(dataclasses.replace(info_of(model), **changes).as_metadata())


def stored_metadata(model: nn.Module) -> dict[str, Any]:
    """Return what checkpoints keep, so that a run can be rebuilt and written back."""
    info = info_of(model)
    return ({} if info == ImportInfo() else info.as_metadata()) | lora_metadata(model)


def load_by_name(model: ImportedModule, weights: Weights, num_classes: int | None = None) -> None:
    """Load a PyTorch model of the user's strictly, with or without BatchNorm's counters.

    If only its last layer differs, in the number of outputs, that keeps its initial values.
    """
    counters = {n: v.numpy() for n, v in model.variables().items() if n.endswith("batches_tracked")}
    state = info_of(model).with_variable_names(weights.original or weights.state)
    if head := _head_for_other_classes(model, state, num_classes):
        keeps_head(len(state[min(head)]), num_classes or 0, weights, None, may_reset=True)
        state |= head
    try:
        model.load_state(counters | state)
    except CheckpointError as error:
        cause = f"{weights.source} cannot be loaded. {error.cause}"
        raise CheckpointError(cause, error.remedy) from error


def _head_for_other_classes(model: ImportedModule, state: State, count: int | None) -> State:
    parameters = model.parameters()
    layer = next(reversed(parameters), "").rpartition(".")[0]
    head = {name: p for name, p in parameters.items() if name.rpartition(".")[0] == layer}
    differs = (
        name in state
        and p.shape != state[name].shape
        and p.shape == (count, *state[name].shape[1:])
        for name, p in head.items()
    )
    return {name: p.numpy() for name, p in head.items()} if all(differs) else {}


def _why_not_from_file(
    info: ImportInfo, source: str, count: int | None, shape: Shape | None
) -> CheckpointError | None:
    again = "Where PyTorch is installed, run `unitrain import` again with this training's settings."
    if info.file is None or not Path(info.file).is_file():
        cause = f"The graph of {source} is in {info.file}, which is not there."
        return CheckpointError(cause, f"Copy that file back. {again}")
    if count and info.num_classes not in (None, count):
        cause = f"{source} was imported with {info.num_classes} classes, and now there are {count}."
        return CheckpointError(cause, again)
    if shape and info.input_shape not in (None, shape):
        cause = f"{source} was imported for images of shape {info.input_shape}, not {shape}."
        return CheckpointError(cause, f"Set data.size and data.channels to suit. {again}")
    return None


def _from_file(info: ImportInfo, weights: Weights) -> tuple[ImportedModule, int]:
    """Return the model, and the number of classes that its head has learnt."""
    assert info.file is not None
    model, state = interop.load_imported(info.file), weights.original or weights.state
    untrained = {name: model.variables()[name].numpy() for name in info.head if name not in state}
    model.load_state(untrained | state)
    model.metadata.update(info.as_metadata())
    return model, 0 if untrained else info.num_classes or 0


def _from_library(
    info: ImportInfo, weights: Weights, count: int, shape: Shape
) -> tuple[ImportedModule, int]:
    config, source = info.config or {}, weights.source
    name = library_of(config)
    assert name is not None
    refuse_own_code(config, source)
    state = info.with_file_names(weights.original or weights.state)
    classifier = load_library(name, source).load_classifier(config, state, count, shape, source)
    model = interop.from_torch(classifier.model)
    update_info(model, head=classifier.head, num_classes=count, input_shape=shape)
    return model, class_count(config) if classifier.has_head else 0


def _reset(model: ImportedModule, head: Sequence[str], seed: int) -> None:
    variables = model.variables()
    for name in head:
        init = _HEAD_WEIGHTS if variables[name].ndim > 1 else nn.init.zeros
        variables[name].set(init(variables[name].shape, generator(seed, "init", name)))
