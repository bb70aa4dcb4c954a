"""Reading a config.json of transformers into the settings of a text model."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from unitrain.errors import require

Settings = TypeVar("Settings")


def from_json(kind: type[Settings], config: Mapping[str, Any]) -> Settings:
    """Fill a dataclass from the keys that are named like its fields."""
    names = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: value for key, value in config.items() if key in names})


def require_valid(settings: Any) -> None:
    """Check each field by its type. Integers are sizes, except for token ids."""
    for field in dataclasses.fields(settings):
        name, value = field.name, getattr(settings, field.name)
        kinds = getattr(field.type, "__args__", (field.type,))
        if value is None and type(None) in kinds:
            continue
        if bool in kinds:
            require(isinstance(value, bool), name, repr(value), "true or false")
        elif int in kinds:
            is_valid = type(value) is int and (value > 0 or name.endswith("_id"))
            require(is_valid, name, repr(value), "a positive whole number")
        elif float in kinds:
            is_valid = type(value) in (int, float) and 0 <= value < math.inf
            require(is_valid, name, repr(value), "a finite number that is not negative")


def other_than(config: Mapping[str, Any], implemented: Mapping[str, tuple[Any, ...]]) -> list[str]:
    """List the keys that are set to none of their implemented values."""
    return [
        f"{key}={config[key] if isinstance(config[key], str) else json.dumps(config[key])}"
        for key, values in implemented.items()
        if config.get(key) is not None and config[key] not in values
    ]
