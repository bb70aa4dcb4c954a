"""What the JSON files beside a file of weights say about its model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.data.images.preprocessing import Preprocessing
from unitrain.errors import CheckpointError
from unitrain.models.formats import image_processor, timm_models, transformers_models
from unitrain.models.formats.json_files import parsing, read_object, require_numbers
from unitrain.models.libraries import LibraryName, load_library

CONFIG_FILE = "config.json"
PROCESSOR_FILE = "preprocessor_config.json"


class Description(NamedTuple):
    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] | None = None
    config: dict[str, Any] | None = None
    """The content of config.json, if it is one of timm or transformers."""


def library_of(config: Mapping[str, Any]) -> LibraryName | None:
    if timm_models.is_timm(config):
        return "timm"
    return "transformers" if transformers_models.is_transformers(config) else None


def unsupported(config: Mapping[str, Any]) -> list[str]:
    """List the settings in which the network differs from the shipped ones."""
    if timm_models.is_timm(config):
        return timm_models.unsupported(config)
    return transformers_models.unsupported(config) if library_of(config) else []


def task_of(config: Mapping[str, Any]) -> str:
    """Name the task of a model for images."""
    return "segmentation" if transformers_models.is_for_segmentation(config) else "classification"


def class_count(config: Mapping[str, Any]) -> int:
    if timm_models.is_timm(config):
        return timm_models.class_count(config)
    return transformers_models.class_count(config)


def require_shipped(config: Mapping[str, Any], source: str) -> None:
    """Refuse a network that would compute something else here, even if its weights would fit."""
    if settings := unsupported(config):
        raise CheckpointError(
            f"{source} is a network that unitrain does not ship ({', '.join(settings)}).",
            f"Leave model= out, and it is imported from {library_of(config)}.",
        )


def refuse_own_code(settings: Mapping[str, Any], source: str) -> None:
    if settings.get("auto_map"):
        raise CheckpointError(
            f"{source} needs code of its own (auto_map), and a repository's code is never run.",
            "If you trust that code, build the model in a function of yours, and name that with "
            "model._target_=.",
        )


def read_config(folder: Path) -> dict[str, Any]:
    config = read_object(folder / CONFIG_FILE)
    with parsing(folder / CONFIG_FILE):
        if library_of(config):
            require_numbers(config, ["num_channels"], whole=True)
        unsupported(config)
    return config


def describe(folder: Path, source: str) -> Description:
    config = read_config(folder)
    with parsing(folder / CONFIG_FILE):
        if timm_models.is_timm(config):
            classes = timm_models.classes(config)
            return Description(timm_models.preprocessing(config), classes, config)
        classes = transformers_models.classes(config)
    with parsing(folder / PROCESSOR_FILE):
        preprocessing = _processor(folder, config, source)
    return Description(preprocessing, classes, config if library_of(config) else None)


def _processor(folder: Path, config: Mapping[str, Any], source: str) -> Preprocessing | None:
    settings, channels = read_object(folder / PROCESSOR_FILE), config.get("num_channels", 3)
    if not settings:
        return None
    if not unsupported(config):
        return image_processor.preprocessing(settings, channels)
    # Each of the other processors has defaults of its own, which only the library knows.
    refuse_own_code(settings, source)
    processor = load_library("transformers", source).image_processor(folder)
    preprocessing = image_processor.preprocessing(processor.settings, channels)
    image_processor.warn_if_other(preprocessing, processor.apply, source)
    return preprocessing
