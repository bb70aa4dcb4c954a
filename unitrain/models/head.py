"""A pretrained model's last layer, which is of use only for the classes that it has learnt."""

import logging
from collections.abc import Sequence

from unitrain.errors import CheckpointError
from unitrain.models.catalog import MODELS
from unitrain.models.config import ModelConfig
from unitrain.models.loading import load_strictly, other_model_remedy
from unitrain.models.weights import Weights
from unitrain.nn import Module

logger = logging.getLogger(__name__)


def head_classes(config: ModelConfig, weights: Weights) -> int:
    """Return the number of classes that the weights were trained on."""
    if count := MODELS[config.name].class_count(weights.state):
        return count
    raise CheckpointError(
        f"{weights.source} has no head for {config.name} ({MODELS[config.name].head}.*).",
        other_model_remedy(config, weights) or "Fine-tune it first, which gives it one.",
    )


def load_head(
    model: Module,
    config: ModelConfig,
    weights: Weights,
    classes: Sequence[str] | None,
    may_reset: bool,
) -> None:
    architecture = MODELS[config.name]
    head = {n: v for n, v in model.variables().items() if n.startswith(f"{architecture.head}.")}
    theirs, ours = architecture.class_count(weights.state), architecture.class_count(head)
    if theirs != ours:
        difference = f"has {theirs or 'no'} classes, and the model has {ours}"
    else:
        difference = _first_other_name(weights.classes or (), classes or ())

    if difference and may_reset:
        logger.warning("%s %s, so the head is reset.", weights.source, difference)
        return
    if theirs != ours or _has_moved_name(weights.classes or (), classes or ()):
        raise CheckpointError(
            f"{weights.source} {difference}.",
            "Use the classes that it was trained on, or fine-tune it on the new ones first.",
        )
    if difference:
        # One class can go by two names, as "tench" and "n01440764" do in ImageNet.
        logger.warning("%s %s. Taking the classes to be the same.", weights.source, difference)
    state = {name: array for name, array in weights.state.items() if name in head}
    load_strictly(head, state, config, weights)


def _first_other_name(theirs: Sequence[str], ours: Sequence[str]) -> str:
    for index, (old, new) in enumerate(zip(theirs, ours, strict=False)):
        if old != new:
            return f"has {old!r} as class {index}, and the data has {new!r}"
    return ""


def _has_moved_name(theirs: Sequence[str], ours: Sequence[str]) -> bool:
    known = set(theirs)
    return any(old != new and new in known for old, new in zip(theirs, ours, strict=False))
