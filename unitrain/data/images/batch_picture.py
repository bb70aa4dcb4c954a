"""A picture of a training batch as the model sees it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from unitrain.data.dataset import Batch, Sample
from unitrain.data.images.box_dataset import BoxDataset
from unitrain.data.images.drawing import draw_boxes, legible_name
from unitrain.data.images.image_dataset import ImageDataset
from unitrain.data.images.masks.dataset import MaskDataset
from unitrain.data.images.masks.drawing import overlay
from unitrain.data.loader import Loader
from unitrain.errors import DataError

# How many images, in how many columns, and of what size.
_WITH_LABELS, _WITH_BOXES = (32, 8, 160), (12, 4, 400)
_CAPTION = 28
_MARGIN = 4


def draw_training_batch(
    dataset: ImageDataset, classes: Sequence[str], seed: int, path: Path
) -> None:
    """Write a grid of augmented images, each above its label, or with its boxes or its mask."""
    is_detailed = isinstance(dataset, BoxDataset | MaskDataset)
    count, columns, side = _WITH_BOXES if is_detailed else _WITH_LABELS
    count, scale = min(count, len(dataset)), side / max(dataset.preprocessing.size)
    height, width = (math.ceil(each * scale) for each in dataset.preprocessing.size)
    cell_width, cell_height = width + _MARGIN, height + _CAPTION
    size = (min(count, columns) * cell_width, math.ceil(count / columns) * cell_height)
    sheet = Image.new("RGB", size, "white")
    batch = next(Loader(dataset, count, collate=_unstacked, seed=seed).train_batches(0, 1))
    for place, sample in enumerate(batch["samples"]):
        left, top = place % columns * cell_width, place // columns * cell_height
        tile = dataset.preprocessing.restore(sample["image"])
        tile = tile.resize((width, height), Image.Resampling.BOX)
        if "boxes" in sample:
            boxes = zip((sample["boxes"] * scale).tolist(), sample["labels"].tolist(), strict=True)
            tile = draw_boxes(tile, ((box, n, legible_name(n, classes)) for box, n in boxes))
        elif "mask" in sample:
            mask = Image.fromarray(sample["mask"].astype(np.int32))
            tile = overlay(
                tile, np.asarray(mask.resize(tile.size, Image.Resampling.NEAREST)), classes
            )
        else:
            caption = _caption(np.asarray(sample.get("label", sample.get("labels"))), classes)
            ImageDraw.Draw(sheet).text((left, top + height), caption, "black", spacing=2)
        sheet.paste(tile, (left, top))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise DataError(
            f"{path} cannot be written: {error}.", "Choose another .png file."
        ) from error


def _unstacked(samples: list[Sample]) -> Batch:
    return {"samples": np.array(samples, object)}


def _caption(label: NDArray[Any], classes: Sequence[str]) -> str:
    def describe(index: int) -> str:
        return f"{index} {legible_name(index, classes)}"

    if label.ndim == 0:
        return describe(int(label))
    shares = [f"{describe(i)} {label[i]:.0%}".removesuffix(" 100%") for i in label.nonzero()[0]]
    # There is room for two lines.
    return "\n".join(shares if len(shares) <= 2 else [shares[0], f"and {len(shares) - 1} more"])
