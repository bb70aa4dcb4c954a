"""From a model's input back to something that people can look at."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from unitrain.data import Preprocessing
from unitrain.ops.spec import Array
from unitrain.tasks import Task

_LONGEST_SIDE = 120
_GAP = 2


class Picture(NamedTuple):
    png: bytes
    width: int
    height: int


def holds_images(batch: Array) -> bool:
    return batch.ndim == 4 and batch.shape[1] in (1, 3) and batch.dtype.kind in "fu"


def picture_of(images: Array, task: Task) -> Picture:
    """Put a batch's images side by side, in RGB."""
    tiles = [_tile(image, getattr(task, "preprocessing", None)) for image in images]
    width, height = tiles[0].size
    sheet = Image.new("RGB", (len(tiles) * (width + _GAP) - _GAP, height), "white")
    for place, tile in enumerate(tiles):
        sheet.paste(tile, (place * (width + _GAP), 0))
    file = io.BytesIO()
    sheet.save(file, "PNG", compress_level=1)
    return Picture(file.getvalue(), *sheet.size)


def _tile(image: Array, preprocessing: object) -> Image.Image:
    values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    if isinstance(preprocessing, Preprocessing):
        mean, std = np.reshape([preprocessing.mean, preprocessing.std], (2, -1, 1, 1))
        values = values * std + mean
    else:
        values = (values - values.min()) / (np.ptp(values) or 1)
    pixels = (values * 255).round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
    tile = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    tile.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return tile
