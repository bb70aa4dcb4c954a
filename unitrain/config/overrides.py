"""The `key=value` words of a command line."""

import contextlib
import itertools
from pathlib import Path
from typing import Any, get_origin

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, QuotedString
from hydra.errors import HydraException

from unitrain.config.checking import unknown_key
from unitrain.config.fields import all_keys, alternatives, key_of, members
from unitrain.config.schema import GROUPS, OPEN_SECTIONS, VARIANTS, Config
from unitrain.errors import ConfigError
from unitrain.utils.yaml_text import escape

# These name a file of conf/, or a variant, and are no leaves of the schema.
_CHOICES = (*GROUPS, "experiment", *(f"{section}.name" for section in VARIANTS))
_MAYBE_PATHS = "model.pretrained", "a", "b"
# Hydra's grammar has no Chinese, and would make a number of the column "1".
_AS_TYPED = "data.text_column", "data.label_column", "data.chat_template"
_LISTS_AS_TYPED = "data.text_column", "data.train", "data.val"
VERBATIM = "prompt"
"""Its text on the command line is neither parsed nor interpolated."""


def parse(word: str) -> tuple[str, Any]:
    key, text = _split(word)
    if key == VERBATIM:
        return key, text
    if key in _LISTS_AS_TYPED and text.startswith("[") and text.endswith("]"):
        return key, [_path(name.strip()) for name in text[1:-1].split(",")]
    if _is_path(key):
        return key, _path(text)
    override = _hydra_override(key, text)
    if override.is_sweep_override():
        as_list = f", or write a list as {key}=[{text}]" if _may_be_list(key) else ""
        raise ConfigError(f"{word} has several values.", f"Add --multirun to run each{as_list}.")
    return key, override.value()


def is_swept(word: str) -> bool:
    """Tell whether the word has several values. A path never has."""
    key, text = _split(word)
    is_plain = key == VERBATIM or _is_path(key)
    return not is_plain and _hydra_override(key, text).is_sweep_override()


def alternatives_of(word: str, limit: int) -> list[str]:
    """Return a word for each of the first `limit` values of a sweep."""
    if not is_swept(word):
        return [word]
    override = _hydra_override(*_split(word))
    if not (override.is_choice_sweep() or override.is_range_sweep()):
        remedy = "Sweep with a,b,c or range(1,4), or search an interval with hydra/sweeper=optuna."
        raise ConfigError(f"{word} is no list of values.", remedy)
    values = itertools.islice(override.sweep_string_iterator(), limit)
    if words := [f"{key_of(word)}={value}" for value in values]:
        return words
    raise ConfigError(f"{word} has no values.", "A range stops before its end, as Python's does.")


def samples_of(word: str) -> list[str]:
    """Return words for values that a search may pick, so that they can be checked beforehand."""
    override = _hydra_override(*_split(word))
    interval = override.value()
    if not isinstance(interval, IntervalSweep):
        return alternatives_of(word, 3 if override.is_range_sweep() else 100)
    start, end = interval.start, interval.end
    assert start is not None
    assert end is not None
    if start >= end or ("log" in interval.tags and start <= 0):
        raise ConfigError(
            f"{word} cannot be searched.", "Put the lower end first; a log scale starts above 0."
        )
    # An irrational share is never whole, so a setting that must be is refused now.
    inside = end if isinstance(end, int) else start + (end - start) * 0.5**0.5
    return [f"{key_of(word)}={inside}"]


def _split(word: str) -> tuple[str, str]:
    key, text = key_of(word), word.partition("=")[2]
    if key.startswith(("hydra.", "hydra/")):
        raise ConfigError(
            f"{key} is a setting of Hydra's.",
            "Only those of its sweeper apply, with --multirun. The run folder is out=.",
        )
    known = key in all_keys() or key in _CHOICES or key in members(Config)
    if not known and key.partition(".")[0] not in OPEN_SECTIONS:
        raise unknown_key(key)
    return key, text


def _may_be_list(key: str) -> bool:
    if (field := all_keys().get(key)) is None:
        return key not in _CHOICES
    return any(get_origin(hint) is tuple for hint in alternatives(field.hint))


def _is_path(key: str) -> bool:
    field = all_keys().get(key)
    return key in (*_MAYBE_PATHS, *_AS_TYPED, *_LISTS_AS_TYPED) or (
        field is not None and Path in alternatives(field.hint)
    )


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
