"""Another tool's settings as text under dotted keys, with a record of which were read."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from unitrain.errors import ConfigError
from unitrain.utils.yaml_text import parse_yaml

TRUTHS = dict.fromkeys(("true", "1", "yes"), True) | dict.fromkeys(("false", "0", "no"), False)
BLANKS = "", "None", "null", "Null", "NULL", "~"


class Keys:
    """A list's items are keyed by their index. A blank value counts as absent."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self.values = dict(_leaves(document, ""))
        self._read: set[str] = set()
        self._overridden: set[str] = set()

    def override(self, key: str, text: str) -> None:
        """Replace a key, and all below it, by a value from the command line."""
        parts = key.split(".")
        parents = [".".join(parts[:count]) for count in range(1, len(parts))]
        for parent, part in zip(parents, parts[1:], strict=True):
            if part.isdecimal() and not self._below(f"{parent}.{part}"):
                raise ConfigError(f"{key}: {parent} has no item {part}.", "Items count from 0.")
        value: Any = text
        if re.fullmatch(r"\(.*,.*\)", text):
            value = parse_yaml(f"[{text[1:-1]}]", key)
        elif re.fullmatch(r"""\[.*\]|\{.*\}|'.*'|".*\"""", text):
            value = parse_yaml(text, key) or ""
        for old in (*parents, *self._below(key)):
            self.values.pop(old, None)
        self.values |= (leaves := dict(_leaves(value, key)))
        self._overridden |= leaves.keys()

    def is_overridden(self, key: str) -> bool:
        return not self._overridden.isdisjoint(self._below(key))

    def has(self, key: str) -> bool:
        return bool(self._stated(key))

    def children(self, key: str) -> list[str]:
        """Return the whole keys one level below, with a list's items in their order."""
        below = (other.removeprefix(f"{key}.") for other in self._below(key) if other != key)
        names = dict.fromkeys(rest.partition(".")[0] for rest in below)
        return [f"{key}.{n}" for n in sorted(names, key=lambda n: int(n) if n.isdecimal() else 0)]

    def take(self, key: str) -> list[str]:
        """Count all below a key as read, and return what was not yet."""
        unread = [other for other in self._stated(key) if other not in self._read]
        self._read.update(unread)
        return unread

    def unread(self) -> list[str]:
        return [key for key, x in self.values.items() if x not in BLANKS and key not in self._read]

    def shown(self, key: str) -> str:
        texts = [self.values[other] for other in self._stated(key)]
        return texts[0] if texts and key in self.values else f"[{', '.join(texts)}]"

    def text(self, key: str, default: str = "") -> str:
        if not self.has(key):
            return default
        if key not in self.values:
            raise self.mistyped(key, "a single value")
        self._read.add(key)
        return self.values[key]

    def truth(self, key: str, default: bool = False) -> bool:
        if (text := self.text(key, str(default)).lower()) not in TRUTHS:
            raise self.mistyped(key, "true or false")
        return TRUTHS[text]

    def number(self, key: str, default: float | None = None) -> float:
        """Without a default, the key is required. A fraction such as 1.0/255.0 is a number too."""
        if not self.has(key):
            if default is None:
                raise ConfigError(f"{key} is missing.", "Give it a number.")
            return default
        above, slash, below = self.text(key).partition("/")
        try:
            if math.isfinite(value := float(above) / (float(below) if slash else 1)):
                return value
        except (ValueError, ZeroDivisionError):
            pass
        raise self.mistyped(key, "a number")

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        if (value := self.number(key, default)) != int(value) or not least <= value <= 10**6:
            raise self.mistyped(key, f"a whole number from {least} to a million")
        return int(value)

    def positive(self, key: str, default: float | None = None) -> float:
        if (value := self.number(key, default)) <= 0:
            raise self.mistyped(key, "a number above 0")
        return value

    def numbers(self, key: str, *default: float) -> list[float]:
        if not self.has(key):
            return list(default)
        return [self.number(item) for item in self.children(key) or [key]]

    def mistyped(self, key: str, expected: str) -> ConfigError:
        return ConfigError(f"{key} is {self.shown(key)!r:.80}.", f"It must be {expected}.")

    def _below(self, key: str) -> list[str]:
        prefix = f"{key}."
        return [other for other in self.values if other == key or other.startswith(prefix)]

    def _stated(self, key: str) -> list[str]:
        return [other for other in self._below(key) if self.values[other] not in BLANKS]


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict) or not value:
        yield key, value or ""
        return
    if isinstance(merged := value.get("<<"), dict):
        value = {name: item for name, item in {**merged, **value}.items() if name != "<<"}
    for name, item in value.items():
        yield from _leaves(item, f"{key}.{name}" if key else str(name))
