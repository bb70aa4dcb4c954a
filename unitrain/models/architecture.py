"""Which model pretrained weights belong to."""

import dataclasses

from unitrain.errors import CheckpointError, ConfigError
from unitrain.models.catalog import recognise
from unitrain.models.config import AUTO, IMPORTED, ModelChoice, ModelConfig
from unitrain.models.formats.model_configs import require_shipped, unsupported
from unitrain.models.import_info import ImportInfo
from unitrain.models.segmentation import with_unet_parts
from unitrain.models.text.families import is_text_model, shipped_name, unsupported_options
from unitrain.models.weights import Weights


def with_architecture(
    config: ModelConfig, weights: Weights | None, task: str | None = None
) -> ModelConfig:
    """Replace the name auto with that of a shipped model, or with imported.

    `task` names what the data is for, where that is known.
    """
    return with_unet_parts(_with_name(config, weights), weights, task)


def _with_name(config: ModelConfig, weights: Weights | None) -> ModelConfig:
    if config.name not in (AUTO, IMPORTED):
        return config
    if weights is None:
        raise ConfigError(
            f"model={config.name} takes the architecture from pretrained weights.",
            "Give model.pretrained=, or name a shipped model.",
        )
    return dataclasses.replace(config, name=_choose(weights, may_ship=config.name == AUTO))


def _choose(weights: Weights, may_ship: bool) -> ModelChoice:
    info = weights.imported or ImportInfo()
    if is_text_model(weights.config):
        is_shipped = may_ship and not (info.file or info.tensors)
        is_shipped = is_shipped and not unsupported_options(weights.config)
        return (is_shipped and shipped_name(weights.config)) or "imported"
    # A model that has been imported stays so, with the names that its run knows.
    may_ship = may_ship and not (info.file or info.tensors or unsupported(info.config or {}))
    if may_ship and (name := recognise(weights.state)):
        return name
    if info.file or info.config:
        return "imported"
    raise CheckpointError(
        f"{weights.source} {'fits no shipped model, and ' * may_ship}has no config.json of "
        "transformers or timm.",
        "Put that file beside the weights, or name the model with model= or model._target_=.",
    )


def require_shipped_network(weights: Weights) -> None:
    if weights.imported and weights.imported.config:
        require_shipped(weights.imported.config, weights.source)
