"""Which value of a mask file stands for which class. It is stored with the model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

IGNORED = -1
"""The label of a pixel that counts for nothing."""
COLOUR = 1 << 24
"""A value is an index or a grey level. For a colour that is not grey, it is this plus 0xRRGGBB."""

_KEY = "mask_coding"


def colour_values(rgb: Any) -> NDArray[np.int32]:
    red, green, blue = np.moveaxis(np.asarray(rgb, np.int32), -1, 0)
    return np.where((red == green) & (red == blue), red, COLOUR | red << 16 | green << 8 | blue)


def channels_of(values: Any) -> NDArray[np.int32]:
    """The reverse of `colour_values`."""
    values = np.asarray(values, np.int32)[..., None]
    return np.where(values < COLOUR, values, values >> np.array([16, 8, 0], np.int32) & 255)


def spelt(value: int) -> int | str:
    """As users write it: a number, or a colour such as #ff0000."""
    return value if value < COLOUR else f"#{value - COLOUR:06x}"


def parse_value(given: int | str) -> int:
    if isinstance(given, int) and 0 <= given <= 0xFFFF:
        return given
    if isinstance(given, str) and re.fullmatch("#[0-9a-fA-F]{6}", given):
        return int(colour_values(list(bytes.fromhex(given[1:]))))
    raise ValueError(f"{given!r} is neither a number from 0 to 65535 nor a colour like '#ff0000'")


@dataclass(frozen=True)
class MaskCoding:
    classes: tuple[str, ...]
    labels: Mapping[int, int]
    """Each value's class, or `IGNORED`. A class is written as the first value that it has."""
    palette: Mapping[int, int] | None = None
    """The colour of each value, where values are the indices of palette images."""

    @classmethod
    def of_indices(cls, classes: Sequence[str], ignored: int | None = None) -> MaskCoding:
        labels = {label: label for label in range(len(classes))}
        is_extra = ignored is not None and ignored >= len(classes)
        return cls(tuple(classes), labels | ({ignored: IGNORED} if ignored and is_extra else {}))

    def values_of(self, label: int) -> list[int]:
        return [value for value, own in self.labels.items() if own == label]

    def encode(self, labels: NDArray[Any]) -> Image.Image:
        """Return a mask file's content for an array of class indices."""
        first = {label: value for value, label in reversed(list(self.labels.items()))}
        values = np.array([first[label] for label in range(len(self.classes))])
        if values.max() >= COLOUR:
            return Image.fromarray(channels_of(values).astype(np.uint8)[labels])
        image = Image.fromarray(
            values.astype(np.uint8 if values.max() < 256 else np.uint16)[labels]
        )
        if self.palette and image.mode == "L":
            colours = [self.palette.get(index, index) for index in range(256)]
            image.putpalette(channels_of(colours).astype(np.uint8).tobytes())
        return image

    def describe(self) -> dict[str, Any]:
        """Return a part of a task's description, which names the classes itself."""
        values = [[spelt(value), label] for value, label in self.labels.items()]
        palette = self.palette and [[index, spelt(x)] for index, x in self.palette.items()]
        return {_KEY: {"values": values, "palette": palette}}

    @classmethod
    def described_in(cls, task: Mapping[str, Any]) -> MaskCoding | None:
        if (stored := task.get(_KEY)) is None:
            return None
        labels = {parse_value(value): label for value, label in stored["values"]}
        palette = stored["palette"] and {index: parse_value(x) for index, x in stored["palette"]}
        return cls(tuple(task["classes"]), labels, palette)
