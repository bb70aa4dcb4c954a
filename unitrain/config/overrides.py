"""The `key=value` words of a command line."""

import contextlib
import itertools
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString
from hydra.errors import HydraException

from unitrain.config.checking import unknown_key
from unitrain.config.fields import all_keys, alternatives, members
from unitrain.config.schema import GROUPS, OPEN_SECTIONS, VARIANTS, Config
from unitrain.config.writing import escape
from unitrain.errors import ConfigError

# These name a file of conf/, or a variant, and are no leaves of the schema.
_CHOICES = (*GROUPS, "experiment", *(f"{section}.name" for section in VARIANTS))


def parse(word: str) -> tuple[str, Any]:
    key, text = _split(word)
    if _is_path(key):
        return key, _path(text)
    override = _hydra_override(key, text)
    if override.is_sweep_override():
        raise ConfigError(
            f"{word} has several values.",
            f"Add --multirun to run each of them, or write a list as {key}=[{text}].",
        )
    return key, override.value()


def alternatives_of(word: str, limit: int) -> list[str]:
    """Return a word for each of the first `limit` values of a sweep. A path is never swept."""
    key, text = _split(word)
    if _is_path(key) or not (override := _hydra_override(key, text)).is_sweep_override():
        return [word]
    if not (override.is_choice_sweep() or override.is_range_sweep()):
        raise ConfigError(f"{word} is no list of values.", "Sweep with a,b,c or range(1,4).")
    values = itertools.islice(override.sweep_string_iterator(), limit)
    return [f"{key}={value}" for value in values]


def _split(word: str) -> tuple[str, str]:
    key, _, text = word.partition("=")
    # Hydra's habit of + for a key that no file has set is harmless here.
    key = key.lstrip("+")
    known = key in all_keys() or key in _CHOICES or key in members(Config)
    if not known and key.partition(".")[0] not in OPEN_SECTIONS:
        raise unknown_key(key)
    return key, text


def _is_path(key: str) -> bool:
    field = all_keys().get(key)
    return key == "model.pretrained" or (field is not None and Path in alternatives(field.hint))


def _path(text: str) -> str | None:
    """Take the text as typed, unless it is null or in the quotes that Hydra's users add."""
    if text == "null":
        return None
    if text[:1] in ("'", '"'):
        with contextlib.suppress(HydraException):
            quoted = OverridesParser.create().parse_rule(text, "element")
            if isinstance(quoted, QuotedString) and quoted.with_quotes() == text:
                text = quoted.text
    return escape(text)


def _hydra_override(key: str, text: str) -> Override:
    try:
        return OverridesParser.create().parse_override(f"{key}={text}")
    except HydraException:
        raise ConfigError(
            f"The value of {key}={text} cannot be read.",
            "Write a number, a word, a list as [a,b] or a mapping as {a:1}; "
            "put other text in quotes that the shell leaves in place.",
        ) from None
