"""Boxes drawn on a picture."""

import colorsys
from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw, ImageFont

GOLDEN_TURN = 0.618


def legible_name(label: int, classes: Sequence[str]) -> str:
    """Pillow's built-in font has no Chinese, so such a class goes by its label."""
    return classes[label][:18] if classes[label].isascii() else f"class {label}"


def draw_boxes(
    image: Image.Image, boxes: Iterable[tuple[Sequence[float], int, str]]
) -> Image.Image:
    """Return an RGB copy. Each box has its corners, a label that picks its colour, and a text."""
    image = image.convert("RGB")
    pen, line = ImageDraw.Draw(image), max(1, round(max(image.size) / 400))
    font = ImageFont.load_default(max(10, 7 * line))
    for (x1, y1, x2, y2), label, text in boxes:
        hue = label * GOLDEN_TURN % 1
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 1, 0.7))
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=line)
        if text:
            pen.rectangle(pen.textbbox((x1 + line, y1), text, font), fill=colour)
            pen.text((x1 + line, y1), text, "white", font)
    return image
