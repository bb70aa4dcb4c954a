"""Settings as YAML that reads back to the same values."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from unitrain.utils.address import portable


def escape(text: str) -> str:
    """Keep OmegaConf from taking `${...}` for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def to_yaml(settings: Mapping[str, Any]) -> str:
    """Paths become absolute, so that the file means the same from any folder."""
    return yaml.safe_dump(_plain(settings), allow_unicode=True, sort_keys=False)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float):
        return value
    return escape(portable(value) if isinstance(value, str | Path) else str(value))
