"""Random changes to one training image."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.decode import Pixels, opencv
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.images.rand_augment import rand_augment

# The ranges of the papers that introduced each: Szegedy et al. 2015 and Zhong et al. 2020.
_CROP_ASPECT = 4 / 3
_ERASE_AREA = (0.02, 1 / 3)
_ERASE_ASPECT = 1 / 0.3

_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


def side_needed(config: AugmentConfig, preprocessing: Preprocessing) -> int:
    """How small a photo may be decoded so that no crop of it has to be enlarged."""
    return math.ceil(max(preprocessing.size) * math.sqrt(_CROP_ASPECT / config.crop_area[0]))


def augment(
    source: Image.Image | Pixels,
    config: AugmentConfig,
    preprocessing: Preprocessing,
    random: Generator,
) -> NDArray[np.float32]:
    """Return a training input for a decoded image."""
    crop = _random_resized_crop if config.crop == "random_resized" else _fitted
    image = crop(source, config, preprocessing, random)
    if config.flip and random.random() < config.flip:
        image = _mirrored(image)
    if config.jitter or config.hue or config.rand_augment:
        image = recoloured(_as_image(image), config, preprocessing, random)
    values = preprocessing.normalise(image)
    if config.erase and random.random() < config.erase:
        _erase(values, random)
    return values


def _as_image(source: Image.Image | Pixels) -> Image.Image:
    return source if isinstance(source, Image.Image) else Image.fromarray(source)


def _mirrored(source: Image.Image | Pixels) -> Image.Image | Pixels:
    if isinstance(source, Image.Image):
        return source.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(opencv().flip(source, 1))


def recoloured(
    image: Image.Image, config: AugmentConfig, preprocessing: Preprocessing, random: Generator
) -> Image.Image:
    if config.jitter:
        image = _jitter(image, config.jitter, random)
    if config.hue and image.mode == "RGB":
        image = _turn_hue(image, random.uniform(-config.hue, config.hue))
    if config.rand_augment:
        strength = config.rand_augment_magnitude / 10
        image = rand_augment(image, config.rand_augment, strength, preprocessing, random)
    return image


def _fitted(
    source: Image.Image | Pixels,
    config: AugmentConfig,
    preprocessing: Preprocessing,
    random: Generator,
) -> Image.Image | Pixels:
    image = preprocessing.fit(preprocessing.convert(_as_image(source)))
    return _pad_and_crop(image, config.crop_padding, random) if config.crop == "pad" else image


def _random_resized_crop(
    source: Image.Image | Pixels,
    config: AugmentConfig,
    preprocessing: Preprocessing,
    random: Generator,
) -> Image.Image | Pixels:
    pixels, (height, width) = np.asarray(source), preprocessing.size
    rows, columns = pixels.shape[:2]
    box = _random_box(columns, rows, config.crop_area, width / height, _CROP_ASPECT, random)
    if box is None:
        return _fitted(source, config, preprocessing, random)
    left, top, right, bottom = box
    fits = (pixels.ndim == 3) == (preprocessing.channels == 3)
    # OpenCV takes a fifth of Pillow's time. It does not smooth first, which a strong shrink needs.
    is_mild = right - left <= 2 * width and bottom - top <= 2 * height
    if fits and is_mild and preprocessing.interpolation == "bilinear":
        cv2, part = opencv(), pixels[top:bottom, left:right]
        return np.asarray(cv2.resize(part, (width, height), interpolation=cv2.INTER_LINEAR_EXACT))
    image = preprocessing.convert(_as_image(source))
    return image.resize((width, height), preprocessing.resampling, box)


def _pad_and_crop(image: Image.Image, padding: int, random: Generator) -> Image.Image:
    left, top = random.integers(-padding, padding + 1, size=2).tolist()
    # Pillow fills what lies outside the image with black.
    return image.crop((left, top, left + image.width, top + image.height))


def _jitter(image: Image.Image, amount: float, random: Generator) -> Image.Image:
    for choice in random.permutation(len(_ENHANCERS)):
        image = _ENHANCERS[choice](image).enhance(random.uniform(1 - amount, 1 + amount))
    return image


def _turn_hue(image: Image.Image, turn: float) -> Image.Image:
    hue, saturation, value = image.convert("HSV").split()
    steps = round(turn * 255)
    hue = hue.point([(level + steps) % 255 for level in range(256)])
    return Image.merge("HSV", (hue, saturation, value)).convert("RGB")


def _erase(values: NDArray[np.float32], random: Generator) -> None:
    _, height, width = values.shape
    if box := _random_box(width, height, _ERASE_AREA, 1, _ERASE_ASPECT, random):
        left, top, right, bottom = box
        patch = values[:, top:bottom, left:right]
        patch[...] = random.standard_normal(patch.shape, dtype=np.float32)


def _random_box(
    width: int,
    height: int,
    area: tuple[float, float],
    aspect: float,
    aspect_spread: float,
    random: Generator,
) -> tuple[int, int, int, int] | None:
    """Draw a box with a share of the area, or give up if ten draws do not fit in the image."""
    for _ in range(10):
        pixels = width * height * random.uniform(*area)
        ratio = aspect * aspect_spread ** random.uniform(-1, 1)
        box_width, box_height = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        if 0 < box_width <= width and 0 < box_height <= height:
            left = int(random.integers(width - box_width + 1))
            top = int(random.integers(height - box_height + 1))
            return left, top, left + box_width, top + box_height
    return None
