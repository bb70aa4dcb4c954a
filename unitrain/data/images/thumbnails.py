"""From a model's input back to something that people can look at."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from unitrain.data.images.preprocessing import Preprocessing
from unitrain.ops.spec import Array

_LONGEST_SIDE = 120
_GAP = 2


class Picture(NamedTuple):
    png: bytes
    width: int
    height: int


def holds_images(batch: Array) -> bool:
    return batch.ndim == 4 and batch.shape[1] in (1, 3) and batch.dtype.kind in "fu"


def picture_of(images: Array, preprocessing: object) -> Picture:
    """Put a batch's images side by side, in RGB."""
    tiles = [image_of(image, preprocessing) for image in images]
    for tile in tiles:
        tile.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    width, height = tiles[0].size
    sheet = Image.new("RGB", (len(tiles) * (width + _GAP) - _GAP, height), "white")
    for place, tile in enumerate(tiles):
        sheet.paste(tile, (place * (width + _GAP), 0))
    file = io.BytesIO()
    sheet.save(file, "PNG", compress_level=1)
    return Picture(file.getvalue(), *sheet.size)


def image_of(image: Array, preprocessing: object) -> Image.Image:
    values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    if not isinstance(preprocessing, Preprocessing):
        # The darkest value becomes black, and the brightest white.
        channels, span = len(values), float(np.ptp(values)) or 1.0
        mean, std = (-float(values.min()) / span,) * channels, (1 / span,) * channels
        preprocessing = Preprocessing((values.shape[1], values.shape[2]), channels, mean, std)
    return preprocessing.restore(values)
