"""RandAugment (Cubuk et al., 2020): a few of fourteen operations, all at one strength."""

import math
from collections.abc import Callable

from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageOps

from unitrain.data.images.preprocessing import Preprocessing

# Each operation takes an amount from -1 to 1, and changes the image more as that leaves 0.
_RECOLOURINGS: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda image, amount: image,
    lambda image, amount: ImageOps.autocontrast(image),
    lambda image, amount: ImageOps.equalize(image),
    lambda image, amount: ImageOps.posterize(image, 8 - round(4 * abs(amount))),
    lambda image, amount: ImageOps.solarize(image, 256 - round(256 * abs(amount))),
    lambda image, amount: ImageEnhance.Brightness(image).enhance(1 + 0.9 * amount),
    lambda image, amount: ImageEnhance.Color(image).enhance(1 + 0.9 * amount),
    lambda image, amount: ImageEnhance.Contrast(image).enhance(1 + 0.9 * amount),
    lambda image, amount: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * amount),
)

_Affine = tuple[float, float, float, float, float, float]


def _rotation(amount: float) -> _Affine:
    angle = math.radians(30 * amount)
    return math.cos(angle), -math.sin(angle), 0, math.sin(angle), math.cos(angle), 0


# Two rows of a matrix about the image's centre, with shifts as fractions of its sides.
_WARPS: tuple[Callable[[float], _Affine], ...] = (
    _rotation,
    lambda amount: (1, 0.3 * amount, 0, 0, 1, 0),
    lambda amount: (1, 0, 0, 0.3 * amount, 1, 0),
    lambda amount: (1, 0, 0.45 * amount, 0, 1, 0),
    lambda amount: (1, 0, 0, 0, 1, 0.45 * amount),
)


def rand_augment(
    image: Image.Image, count: int, strength: float, preprocessing: Preprocessing, random: Generator
) -> Image.Image:
    """Apply `count` random operations at a strength from 0 to 1."""
    for choice in random.integers(len(_RECOLOURINGS) + len(_WARPS), size=count).tolist():
        amount = strength if random.random() < 0.5 else -strength
        if choice < len(_RECOLOURINGS):
            image = _RECOLOURINGS[choice](image, amount)
        else:
            image = _warp(image, _WARPS[choice - len(_RECOLOURINGS)](amount), preprocessing.mean)
    return image


def _warp(image: Image.Image, matrix: _Affine, mean: tuple[float, ...]) -> Image.Image:
    xx, xy, x_shift, yx, yy, y_shift = matrix
    x, y = image.width / 2, image.height / 2
    x_offset = x - xx * x - xy * y + x_shift * image.width
    y_offset = y - yx * x - yy * y + y_shift * image.height
    return image.transform(
        image.size,
        Image.Transform.AFFINE,
        (xx, xy, x_offset, yx, yy, y_offset),
        Image.Resampling.BILINEAR,
        # The mean colour is zero once normalised, so uncovered corners carry no signal.
        fillcolor=tuple(round(255 * value) for value in mean),
    )
