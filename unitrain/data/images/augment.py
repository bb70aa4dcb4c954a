"""Random changes to one training image."""

import math
from typing import TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.decode import Pixels, opencv
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.images.rand_augment import rand_augment

Box: TypeAlias = tuple[int, int, int, int]
"""Left, top, right and bottom."""

# The ranges of the papers that introduced each: Szegedy et al. 2015 and Zhong et al. 2020.
_CROP_ASPECT = 4 / 3
_ERASE_AREA = (0.02, 1 / 3)
_ERASE_ASPECT = 1 / 0.3

_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


def side_needed(config: AugmentConfig, preprocessing: Preprocessing) -> int:
    """How small a photo may be decoded so that no crop of it has to be enlarged."""
    return math.ceil(max(preprocessing.size) * math.sqrt(_CROP_ASPECT / config.crop_area[0]))


class Augmentation:
    """The random changes to one image. Its crop can be drawn before it is decoded."""

    def __init__(
        self, config: AugmentConfig, preprocessing: Preprocessing, random: Generator
    ) -> None:
        self._config, self._preprocessing, self._random = config, preprocessing, random
        self._is_drawn = False
        self._box: Box | None = None

    def rows_needed(self, width: int, height: int) -> int:
        """How many top rows of a colour image of this size the random-resized crop reads."""
        box = self._crop_box(width, height)
        return box[3] if box and self._suits_opencv(box, channels=3) else height

    def apply(
        self, source: Image.Image | Pixels, out: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        """Return a training input for a decoded image, in `out` if that is given."""
        config, random = self._config, self._random
        image = self._resized_crop(source) if config.crop == "random_resized" else self._fit(source)
        if config.flip and random.random() < config.flip:
            image = _mirrored(image)
        if config.jitter or config.hue or config.rand_augment:
            image = recoloured(_as_image(image), config, self._preprocessing, random)
        values = self._preprocessing.normalise(image, out)
        if config.erase and random.random() < config.erase:
            _erase(values, random)
        return values

    def _fit(self, source: Image.Image | Pixels) -> Image.Image | Pixels:
        image = self._preprocessing.fit(self._preprocessing.convert(_as_image(source)))
        if self._config.crop == "pad":
            return _pad_and_crop(image, self._config.crop_padding, self._random)
        return image

    def _resized_crop(self, source: Image.Image | Pixels) -> Image.Image | Pixels:
        pixels, size = np.asarray(source), self._preprocessing.size[::-1]
        if (box := self._crop_box(pixels.shape[1], pixels.shape[0])) is None:
            return self._fit(source)
        if self._suits_opencv(box, channels=3 if pixels.ndim == 3 else 1):
            left, top, right, bottom = box
            cv2, part = opencv(), pixels[top:bottom, left:right]
            return np.asarray(cv2.resize(part, size, interpolation=cv2.INTER_LINEAR_EXACT))
        image = self._preprocessing.convert(_as_image(source))
        return image.resize(size, self._preprocessing.resampling, box)

    def _crop_box(self, width: int, height: int) -> Box | None:
        if not self._is_drawn:
            rows, columns = self._preprocessing.size
            area, aspect = self._config.crop_area, columns / rows
            self._box = _random_box(width, height, area, aspect, _CROP_ASPECT, self._random)
            self._is_drawn = True
        return self._box

    def _suits_opencv(self, box: Box, channels: int) -> bool:
        """It takes a fifth of Pillow's time, but does not smooth, which a strong shrink needs."""
        (left, top, right, bottom), (height, width) = box, self._preprocessing.size
        is_mild = right - left <= 2 * width and bottom - top <= 2 * height
        is_bilinear = self._preprocessing.interpolation == "bilinear"
        return is_mild and is_bilinear and channels == self._preprocessing.channels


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
) -> Box | None:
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
