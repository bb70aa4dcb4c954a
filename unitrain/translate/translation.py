"""What all translators share. Each of their keys ends up carried over, listed or refused."""

import logging
import math
import shlex
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from unitrain.config.fields import key_of
from unitrain.config.schema import VARIANTS
from unitrain.errors import ConfigError
from unitrain.translate.keys import Keys

log = logging.getLogger(__name__)

CARD_BATCH = "batch_size"
"""Other tools count a batch on one card. It becomes data.batch_size once the cards are known."""

READS_A_MODEL = "eval", "predict", "export"
WEIGHT_SUFFIXES = ".safetensors", ".ckpt", ".pdparams", ".pth", ".pt", ".bin"

_MODEL = "model", "model.name", "model._target_"
_DATA = "data", "data.name", "data._target_"
_WEIGHTS = "run", "artifact", "model.pretrained"
# A setting gives way to the same key on the command line, and to these.
_REPLACED_BY = {
    "model": _MODEL,
    "model.mindcv_pooling": (*_MODEL, *_WEIGHTS),
    "model.pretrained": _WEIGHTS,
    "run": _WEIGHTS,
    "data.train": _DATA,
    "data.label_names": _DATA,
    "data.val": (*_DATA, "data.val_fraction", "data.val_every"),
    "data.val_fraction": (*_DATA, "data.val", "data.val_every"),
    "data.width": ("data.size",),
    "train.epochs": ("train.steps",),
    "train.validate_every": ("train.validate_every_steps",),
    "schedule.warmup_epochs": ("schedule.warmup_ratio",),
    CARD_BATCH: ("data.batch_size",),
}


class Tool(NamedTuple):
    name: str
    override: str
    """How its users set a key on the command line, with {key} and {value}."""


class Translation(Keys):
    def __init__(
        self, tool: Tool, document: Mapping[str, Any], command: str, typed: Mapping[str, str]
    ) -> None:
        """`typed` has our own settings from the command line, which win over the file."""
        super().__init__(document)
        self.tool, self.command, self.typed = tool, command, typed
        self.augments = command not in READS_A_MODEL
        self.trains = self.augments and command != "check-data"
        self.settings: dict[str, str] = {}
        self._replaced: list[str] = []
        self._ignored: list[str] = []
        self._differences: list[str] = []
        self._refusals: list[str] = []

    def is_typed(self, setting: str) -> bool:
        """As in a recipe, a chosen optimizer or schedule takes none of the file's keys."""
        group = setting.partition(".")[0]
        rivals = [setting, *_REPLACED_BY.get(setting, ())]
        rivals += [group, f"{group}.name", f"{group}._target_"] if group in VARIANTS else []
        return not self.typed.keys().isdisjoint(rivals)

    def set(self, setting: str, value: object, *, by_flag: bool = False) -> None:
        """A value that came `by_flag`, such as --lr, adjusts even an optimizer that was typed."""
        if setting in self.typed if by_flag else self.is_typed(setting):
            self._replaced.append(setting)
        else:
            self.settings[setting] = _spelt(value)

    def carry(self, key: str, setting: str) -> None:
        """Take a value as it is, if there is one. The schema checks it."""
        if self.has(key):
            self.set(setting, self.text(key))

    def ignore(self, *keys: str) -> None:
        """List what is still unread of keys that do not change the result."""
        self._ignored += [key for key in keys if self.take(key)]

    def give_way(self, *keys: str) -> None:
        """List what is still unread of keys that the command line has replaced."""
        self._replaced += [key for key in keys if self.take(key)]

    def differs(self, key: str, how: str) -> None:
        """Say where our version of the same method is not exactly theirs."""
        self._differences.append(f"{key}: {how}.")

    def refuse(self, key: str, why: str, *, nearest: str = "", drop: str | None = "null") -> None:
        """Refuse a key, unless the user has set the first of our `nearest` settings.

        `drop` is the value with which their key does no harm, if there is one.
        """
        self.take(key)
        if nearest and self.is_typed(key_of(nearest)):
            self._replaced.append(key)
            return
        remedies = [f"add {nearest}"] if nearest else []
        if drop is not None:
            remedies.append(f"give {self.tool.override.format(key=key, value=shlex.quote(drop))}")
        remedy = ", or ".join(remedies)
        self._refusals.append(f"{key}: {why}.\n      To go on, {remedy}.")

    def expect(self, key: str, value: bool | float | str | list[float], why: str) -> None:
        """Refuse any other value of a key for which we have no setting."""
        if isinstance(value, bool):
            same = self.truth(key, value) == value
        elif isinstance(value, str):
            same = self.text(key, value).lower() == value.lower()
        else:
            wanted = value if isinstance(value, list) else [value]
            same = are_close(self.numbers(key, *wanted), wanted)
        if not same:
            self.refuse(key, f"it is {self.shown(key)}, but {why}", drop=_spelt(value))

    def finish(self, source: object) -> dict[str, str]:
        """Print the translation and return it, or raise all the refusals at once."""
        for key in self.unread():
            self.refuse(key, "unitrain does not know this key, so it may change the result")
        if self._refusals:
            raise ConfigError(
                _listed(
                    f"{source} is a {self.tool.name} config with keys that unitrain cannot follow:",
                    self._refusals[:30],
                    len(self._refusals[30:]),
                ),
                "docs/migrating.md says what is translated.",
            )
        words = [shlex.quote(f"{key}={value}") for key, value in self.settings.items()]
        words = [f"--{word}" if key_of(word) == CARD_BATCH else word for word in words]
        log.info("%s is a %s config. It means:\n%s", source, self.tool.name, _wrapped(words, " "))
        if self._replaced:
            log.info("Replaced by the command line:\n%s", _wrapped(self._replaced, ", "))
        if self._ignored:
            title = "Not carried over, since they do not change the result:"
            log.info("%s\n%s", title, _wrapped(self._ignored, ", "))
        if self._differences:
            log.warning("%s", _listed("Carried over with a difference:", self._differences))
        return self.settings


def are_close(values: list[float], others: list[float], tolerance: float = 0.011) -> bool:
    """Files write 4/3 as 1.333, and 1/3 as 0.33."""
    pairs = zip(values, others, strict=False)
    return len(values) == len(others) and all(
        math.isclose(a, b, rel_tol=tolerance) for a, b in pairs
    )


def weights_setting(command: str, path: str) -> str:
    """The commands that read a model take a folder for a run."""
    is_run = command in READS_A_MODEL and not path.lower().endswith(WEIGHT_SUFFIXES)
    return "run" if is_run else "model.pretrained"


def _spelt(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spelt, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _wrapped(words: Iterable[str], separator: str) -> str:
    text = separator.join(dict.fromkeys(words))
    lines = textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), "  ")


def _listed(title: str, lines: list[str], more: int = 0) -> str:
    return "\n  ".join([title, *lines, *([f"and {more} more"] if more else [])])
