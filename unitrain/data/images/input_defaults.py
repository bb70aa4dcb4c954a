"""The preprocessing of a run: the config first, then the weights, then what suits the images."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from unitrain.data.config import DataConfig
from unitrain.data.images.decode import UnreadableImageError
from unitrain.data.images.examples import Examples, evenly_spread
from unitrain.data.images.preprocessing import Preprocessing

_PHOTO_SIDE, _SIDE_WITH_BOXES = 224, 640
_IMAGENET_STATISTICS = {
    3: ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    1: ((0.449,), (0.226,)),
}
_PROBED_IMAGES = 512


def choose_preprocessing(
    config: DataConfig, of_weights: Preprocessing | None, examples: Examples
) -> Preprocessing:
    if of_weights and config.has_boxes:
        of_weights = replace(of_weights, resize="letterbox", crop_fraction=1.0)
    if of_weights and config.has_masks:
        of_weights = replace(of_weights, crop_fraction=1.0)
    return with_overrides(of_weights or _suited_to(examples, config), config)


def with_overrides(base: Preprocessing, config: DataConfig) -> Preprocessing:
    height, width = (config.size, config.size) if config.size else base.size
    channels = config.channels or base.channels
    return Preprocessing(
        size=(height, config.width or width),
        channels=channels,
        mean=_per_channel(config.mean or base.mean, channels),
        std=_per_channel(config.std or base.std, channels),
        interpolation=config.interpolation or base.interpolation,
        crop_fraction=config.crop_fraction or base.crop_fraction,
        resize=config.resize or base.resize,
        floors_crop=base.floors_crop,
        value_range=config.value_range or base.value_range,
    )


def _suited_to(examples: Examples, config: DataConfig) -> Preprocessing:
    if config.has_boxes:
        size, channels = (_SIDE_WITH_BOXES, _SIDE_WITH_BOXES), config.channels or 3
        return Preprocessing(
            size, channels, (0.0,) * channels, (1.0,) * channels, resize="letterbox"
        )
    # Random crops enlarge objects, and evaluation has to see them at a similar scale.
    crop_fraction = 0.875 if config.augment.crop == "random_resized" else 1.0
    if images := _small_and_alike(examples):
        size = images[0].height, images[0].width
        channels = config.channels or max(len(image.getbands()) for image in images)
        mean, std = _measure(images, channels)
    else:
        size = _PHOTO_SIDE, _PHOTO_SIDE
        channels = config.channels or 3
        mean, std = _IMAGENET_STATISTICS[channels]
    return Preprocessing(size, channels, mean, std, crop_fraction=crop_fraction)


def _small_and_alike(examples: Examples) -> list[Image.Image]:
    """Some of the images, or none if they differ in size or are large."""
    images: list[Image.Image] = []
    for row in evenly_spread(examples.rows, _PROBED_IMAGES):
        with suppress(UnreadableImageError):  # The loader reports it.
            images.append(examples.images.read(row))
            if images[-1].size != images[0].size or max(images[0].size) > _PHOTO_SIDE:
                return []
    return images


def _measure(
    images: list[Image.Image], channels: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    mode = "L" if channels == 1 else "RGB"
    counts = np.sum([image.convert(mode).histogram() for image in images], axis=0).reshape(-1, 256)
    shares, levels = counts / counts[0].sum(), np.arange(256) / 255
    mean = (shares * levels).sum(axis=1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    # Rounded, so that every machine gets the same numbers. A constant channel is left unscaled.
    return tuple(mean.round(3).tolist()), tuple(value or 1.0 for value in std.round(3).tolist())


def _per_channel(values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    return values * channels if len(values) == 1 else values
