"""Reading a mask file's values, which no conversion for display may touch."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps

from unitrain.data.images.decode import open_image
from unitrain.data.images.masks.coding import colour_values

# JPEG leaves this much colour in a picture that was grey.
_GREY_SPREAD = 16


class MaskFile(NamedTuple):
    values: NDArray[Any]
    """Upright, and shaped (height, width)."""
    palette: NDArray[np.int32] | None = None
    """The colour of each value, if they are a palette's indices."""
    is_lossy: bool = False
    is_transparent: bool = False


def decode_mask(path: Path) -> MaskFile:
    with open_image(path) as image:
        is_lossy = image.format in ("JPEG", "MPO")
        if getattr(image, "n_frames", 1) > 1 and not is_lossy:
            raise ValueError("it has several pages, and a mask has one")
        image.load()
        with suppress(Exception):  # As for images, damaged EXIF turns nothing.
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "P":
            colours = np.reshape([*(image.getpalette() or ()), *[0] * 768][:768], (256, 3))
            return MaskFile(np.asarray(image), colour_values(colours))
        if image.mode == "F" or image.mode.startswith("I"):
            return MaskFile(_whole_numbers(np.asarray(image)))
        is_grey = image.mode in ("1", "L", "LA")
        if not {"A", "a"} & set(image.getbands()):
            pixels = np.asarray(image.convert("L" if is_grey else "RGB"))
            return MaskFile(pixels if is_grey else _colours(pixels, is_lossy), is_lossy=is_lossy)
        pixels = np.asarray(image.convert("LA" if is_grey else "RGBA"))
    values, alpha = pixels[..., 0] if is_grey else colour_values(pixels[..., :3]), pixels[..., -1]
    if alpha.min() == 255:
        return MaskFile(values)
    visible = np.where(alpha > 0, values, 0)
    return MaskFile(visible if visible.any() else alpha, is_transparent=True)


def _whole_numbers(pixels: NDArray[Any]) -> NDArray[np.uint16]:
    values = np.nan_to_num(pixels).clip(0, 0xFFFF).astype(np.uint16)
    if len(wrong := pixels[values != pixels]):
        raise ValueError(f"it has the value {wrong[0]:g}, not a whole number from 0 to 65535")
    return values


def _colours(pixels: NDArray[np.uint8], is_lossy: bool) -> NDArray[Any]:
    if not is_lossy:
        return colour_values(pixels)
    if np.ptp(pixels, axis=2).max() > _GREY_SPREAD:
        raise ValueError("it is a JPEG in colour, whose classes have run together; save it as PNG")
    return pixels[..., 1]
