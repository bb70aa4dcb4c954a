"""A picture of a training batch as the model sees it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from unitrain.data.dataset import Batch, Sample
from unitrain.data.image_dataset import ImageDataset
from unitrain.data.loader import Loader
from unitrain.data.preprocessing import Preprocessing
from unitrain.errors import DataError

_IMAGES = 32
_COLUMNS = 8
_TILE = 160
_CAPTION = 28
_MARGIN = 4


def draw_training_batch(
    dataset: ImageDataset, classes: Sequence[str], seed: int, path: Path
) -> None:
    """Write a grid of augmented images, each above its label."""
    count = min(_IMAGES, len(dataset))
    batch = next(Loader(dataset, count, collate=_stack, seed=seed).train_batches(0, 1))
    cell_width, cell_height = _TILE + _MARGIN, _TILE + _CAPTION
    size = (min(count, _COLUMNS) * cell_width, math.ceil(count / _COLUMNS) * cell_height)
    sheet = Image.new("RGB", size, "white")
    for place, (values, label) in enumerate(zip(batch["image"], batch["label"], strict=True)):
        left, top = place % _COLUMNS * cell_width, place // _COLUMNS * cell_height
        tile = _tile(values, dataset.preprocessing)
        sheet.paste(tile, (left, top))
        caption = _caption(label, classes)
        ImageDraw.Draw(sheet).text((left, top + tile.height), caption, "black", spacing=2)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise DataError(
            f"{path} cannot be written: {error}.", "Choose another .png file."
        ) from error


def _stack(samples: list[Sample]) -> Batch:
    return {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}


def _tile(values: NDArray[np.float32], preprocessing: Preprocessing) -> Image.Image:
    pixels = (values.transpose(1, 2, 0) * preprocessing.std + preprocessing.mean) * 255
    rgb = np.broadcast_to(pixels.round().clip(0, 255), (*preprocessing.size, 3))
    scale = _TILE / max(preprocessing.size)
    height, width = (math.ceil(side * scale) for side in preprocessing.size)
    return Image.fromarray(rgb.astype(np.uint8)).resize((width, height), Image.Resampling.BOX)


def _caption(label: NDArray[Any], classes: Sequence[str]) -> str:
    def describe(index: int) -> str:
        # Pillow's built-in font has no Chinese, so such a class goes by its label alone.
        return f"{index} {classes[index][:18]}" if classes[index].isascii() else str(index)

    if label.ndim == 0:
        return describe(int(label))
    return "\n".join(f"{describe(i)} {label[i]:.0%}" for i in np.flatnonzero(label).tolist())
