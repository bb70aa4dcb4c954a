"""Putting the adapters of a folder of peft's on a base model's weights."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from unitrain.data.text import has_tokenizer
from unitrain.errors import CheckpointError
from unitrain.models.formats import hub
from unitrain.models.formats.peft_folder import LAST_LAYERS, read_peft
from unitrain.models.formats.transformers_models import with_classes
from unitrain.models.import_info import ImportInfo

if TYPE_CHECKING:
    from unitrain.models.weights import Weights


def with_adapters(weights: Weights, folder: Path) -> Weights:
    """Add the adapters of a folder of peft's, with its head and its tokenizer if it has them."""
    if weights.adapters:
        raise CheckpointError(
            f"{weights.source} has adapters of its own.", f"Load {folder} onto its base model."
        )
    adapters, replaced, classes = read_peft(folder)
    last = next((replaced[name] for name in LAST_LAYERS if name in replaced), None)
    if last is not None and weights.config:
        # The base model's config knows nothing of a head that was added to it.
        if weights.classes and len(weights.classes) == len(last):
            classes = classes or weights.classes
        names = classes or [f"LABEL_{index}" for index in range(len(last))]
        config = with_classes(weights.config, names)
        config["architectures"] = ["AutoModelForSequenceClassification"]
        weights = replace(weights, classes=classes, imported=ImportInfo(config))
    return replace(
        weights,
        state={**weights.state, **replaced},
        source=f"{weights.source} with {folder}",
        original=None,
        adapters=replace(
            adapters, base=weights.address, base_change="trained" if weights.task else None
        ),
        folder=folder if has_tokenizer(folder) else weights.folder,
    )


def base_of(adapters: Path) -> str:
    base = read_peft(adapters).adapters.base
    if not base or not (hub.hub_id(base) or Path(base).exists()):
        raise CheckpointError(
            f"{adapters} has adapters, and their base model, {base or 'unnamed'}, is not found.",
            f"Name it with model.pretrained=, and add model.lora.adapters={adapters}.",
        )
    return base
