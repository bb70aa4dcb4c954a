"""A mask drawn over its image."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from unitrain.data.images.drawing import GOLDEN_TURN, legible_name

_OPACITY, _MOST_NAMED = 0.45, 12


def class_colours(count: int) -> NDArray[np.uint8]:
    """The first class, which is mostly the background, is dark."""
    bright = [colorsys.hsv_to_rgb(label * GOLDEN_TURN % 1, 0.9, 1) for label in range(count - 1)]
    return np.multiply([(0.1, 0.1, 0.1), *bright], 255).astype(np.uint8)


def overlay(image: Image.Image, labels: NDArray[Any], classes: Sequence[str] = ()) -> Image.Image:
    """Return an RGB copy in which each class has a tint. With `classes`, the largest are named."""
    image, counted = image.convert("RGB"), labels >= 0
    colours = class_colours(int(labels.max()) + 1)
    tinted = Image.blend(image, Image.fromarray(colours[labels]), _OPACITY)
    image = Image.composite(tinted, image, Image.fromarray(counted))
    counts = np.bincount(labels[counted]) if classes else np.zeros(0, int)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(max(10, max(image.size) // 60))
    top = 0.0
    for label in sorted(np.argsort(-counts)[: min(np.count_nonzero(counts), _MOST_NAMED)].tolist()):
        text = f" {legible_name(label, classes)} "
        _, _, right, bottom = pen.textbbox((0, top), text, font)
        pen.rectangle((0, top, right, bottom + 2), fill=tuple(colours[label].tolist()))
        pen.text((0, top), text, "black" if label else "white", font)
        top = bottom + 2
    return image
