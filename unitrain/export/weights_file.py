"""Exports that hold only weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from unitrain.errors import ConfigError
from unitrain.export.config import ExportConfig
from unitrain.models.writing import WEIGHT_SUFFIXES, Flavour, write_weights
from unitrain.ops.spec import Array


def asks_for_weights(path: Path, config: ExportConfig) -> bool:
    if config.format:
        return config.format in WEIGHT_SUFFIXES
    return path.suffix in WEIGHT_SUFFIXES.values()


def export_weights(state: Mapping[str, Array], path: Path, config: ExportConfig) -> None:
    if config.format and path.suffix != (suffix := WEIGHT_SUFFIXES[config.format]):
        raise ConfigError(f"{path} is no name for {config.format}.", f"End it in {suffix}.")
    if config != ExportConfig(config.format):
        raise ConfigError(
            f"{path} holds only weights, so export.format is the one export.* key that applies.",
            "Leave the others out, or export the whole model.",
        )
    write_weights(state, path, cast(Flavour | None, config.format))
