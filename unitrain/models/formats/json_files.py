"""Reading the JSON files beside weights, with errors that name the file and the key."""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from unitrain.errors import CheckpointError, ConfigError


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Blame the file for what goes wrong while its content is used."""
    try:
        yield
    except (ConfigError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as e:
        raise CheckpointError(
            f"{path} is not as timm or transformers writes it: {_reason(e).rstrip('.')}.",
            "Correct that, or download the file again.",
        ) from e


def read_object(path: Path) -> dict[str, Any]:
    """A file that is not there has no keys."""
    with parsing(path):
        content = json.loads(path.read_bytes()) if path.is_file() else {}
        if not isinstance(content, dict):
            raise TypeError("it holds no JSON object")
    return content


def require_numbers(settings: Mapping[str, Any], keys: Iterable[str], whole: bool = False) -> None:
    """Each key that is there must have a finite number, or a list or a dict of such."""
    for key in keys:
        if key in settings and not _is_numeric(settings[key], (int,) if whole else (int, float)):
            expected = "whole" if whole else "finite"
            raise ValueError(f"{key} takes {expected} numbers, not {json.dumps(settings[key])}")


def _is_numeric(value: object, types: tuple[type, ...]) -> bool:
    if isinstance(value, Mapping):
        value = [x for x in value.values() if x is not None]
    if isinstance(value, list | tuple):
        return all(_is_numeric(x, types) for x in value)
    return isinstance(value, int | float) and type(value) in types and math.isfinite(value)


def _reason(error: Exception) -> str:
    if isinstance(error, ConfigError):
        return error.cause
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg})"
    return "it is not in UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
