"""Refusing `${...}` references that multiply, before OmegaConf expands them."""

import contextlib
import functools
import re
from collections.abc import Mapping
from typing import Any

from unitrain.errors import ConfigError
from unitrain.utils.yaml_text import MAX_REPEATED

_REFERENCE = re.compile(r"(?<!\\)\$\{ *(\.*)([\w.\[\]-]+) *\}")


def require_few_references(settings: Mapping[str, Any]) -> None:
    @functools.cache
    def count(*path: str) -> int:
        value: Any = settings
        for name in path:
            value = _children(value).get(name)
        if not isinstance(value, str):
            return sum(count(*path, name) for name in _children(value))
        return sum(
            1 + count(*path[: -len(dots)], *re.findall(r"[\w-]+", key))
            for dots, key in _REFERENCE.findall(value)
        )

    # OmegaConf names the keys of a cycle.
    with contextlib.suppress(RecursionError):
        if "${" in repr(settings) and count() > MAX_REPEATED:
            raise ConfigError(
                f"The ${{...}} in the settings expand more than {MAX_REPEATED:,} times.",
                "Write the values out plainly.",
            )


def _children(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        value = dict(enumerate(value))
    return {str(name): item for name, item in value.items()} if isinstance(value, Mapping) else {}
