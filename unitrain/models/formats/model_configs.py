"""What the JSON files beside a safetensors file say about its model."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.data.images.preprocessing import Preprocessing
from unitrain.errors import CheckpointError, ConfigError
from unitrain.models.formats import timm_models, transformers_models

CONFIG_FILE = "config.json"
PROCESSOR_FILE = "preprocessor_config.json"


class Description(NamedTuple):
    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] | None = None


def describe(folder: Path, source: str) -> Description:
    """Refuse a network that would compute something else here, even if its weights would fit."""
    try:
        return _describe(folder, source)
    except (ConfigError, LookupError, TypeError, ValueError, AttributeError) as error:
        reason = error.cause if isinstance(error, ConfigError) else f"{error!r}."
        raise CheckpointError(
            f"The JSON files of {source} are not as timm or transformers writes them: {reason}",
            f"Download {CONFIG_FILE} and {PROCESSOR_FILE} again, or move them out of {folder}.",
        ) from error


def _describe(folder: Path, source: str) -> Description:
    config, processor = _read(folder / CONFIG_FILE), _read(folder / PROCESSOR_FILE)
    if timm_models.is_timm(config):
        _refuse(source, timm_models.unsupported(config))
        return Description(timm_models.preprocessing(config), timm_models.classes(config))
    if transformers_models.is_transformers(config):
        _refuse(source, transformers_models.unsupported(config))
    return Description(
        transformers_models.preprocessing(config, processor) if processor else None,
        transformers_models.classes(config),
    )


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _refuse(source: str, settings: list[str]) -> None:
    if settings:
        raise CheckpointError(
            f"{source} is a network that unitrain does not ship ({', '.join(settings)}).",
            "Use a plain ResNet, MobileNet or ViT/16 from timm, or a ViT/16 from transformers.",
        )
