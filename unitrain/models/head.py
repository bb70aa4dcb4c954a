"""A pretrained model's last layer, which is of use only for the classes that it has learnt."""

import logging
from collections.abc import Sequence

from unitrain.errors import CheckpointError
from unitrain.models.catalog import MODELS
from unitrain.models.config import IMPORTED, ModelConfig
from unitrain.models.detector_head import carry_over
from unitrain.models.formats.model_configs import class_count
from unitrain.models.import_info import ImportInfo
from unitrain.models.loading import load_strictly, other_model_remedy
from unitrain.models.weights import Weights
from unitrain.nn import Module

logger = logging.getLogger(__name__)


def head_classes(config: ModelConfig, weights: Weights) -> int:
    """Return the number of classes that the weights were trained on."""
    if config.name == IMPORTED:
        return _imported_classes(weights)
    if count := MODELS[config.name].class_count(weights.state):
        return count
    raise CheckpointError(
        f"{weights.source} has no head for {config.name} ({MODELS[config.name].head}.*).",
        other_model_remedy(config, weights) or "Fine-tune it first, which gives it one.",
    )


def _imported_classes(weights: Weights) -> int:
    info = weights.imported or ImportInfo()
    if count := info.num_classes or (info.config and class_count(info.config)):
        return count
    raise CheckpointError(
        f"{weights.source} has no head, or does not say for how many classes it is.",
        "Fine-tune it first, or set model.num_classes.",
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
    is_other = theirs != ours or _first_other_name(weights.classes or (), classes or ())
    if weights.library and may_reset and is_other:
        carry_over(head, weights, ours, classes or ())
    elif keeps_head(theirs, ours, weights, classes, may_reset):
        state = {name: array for name, array in weights.state.items() if name in head}
        load_strictly(head, state, config, weights)


def keeps_head(
    theirs: int, ours: int, weights: Weights, classes: Sequence[str] | None, may_reset: bool
) -> bool:
    """Decide by the classes of the weights and of the model, of which these are the counts."""
    if theirs != ours:
        difference = f"has {theirs or 'no'} classes, and the model has {ours}"
    else:
        difference = _first_other_name(weights.classes or (), classes or ())

    if difference and may_reset:
        logger.warning("%s %s, so the head is reset.", weights.source, difference)
        return False
    if theirs != ours or _has_moved_name(weights.classes or (), classes or ()):
        raise CheckpointError(
            f"{weights.source} {difference}.",
            "Use the classes that it was trained on, or fine-tune it on the new ones first.",
        )
    if difference:
        # One class can go by two names, as "tench" and "n01440764" do in ImageNet.
        logger.warning("%s %s. Taking the classes to be the same.", weights.source, difference)
    return True


def _first_other_name(theirs: Sequence[str], ours: Sequence[str]) -> str:
    for index, (old, new) in enumerate(zip(theirs, ours, strict=False)):
        if old != new:
            return f"has {old!r} as class {index}, and the data has {new!r}"
    return ""


def _has_moved_name(theirs: Sequence[str], ours: Sequence[str]) -> bool:
    known = set(theirs)
    return any(old != new and new in known for old, new in zip(theirs, ours, strict=False))
