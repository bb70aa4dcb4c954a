"""From a decoded image to a model's input. It travels with the weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unitrain.data.images.decode import Pixels, ValueRange, opencv
from unitrain.errors import ConfigError

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Resize = Literal["crop", "squash", "letterbox", "tile"]

PADDING = 114
"""The grey around a letterboxed image."""
# The most pixels that are resized for each one that the crop keeps.
_MAX_WASTE = 16


class Frame(NamedTuple):
    """Where an image lies in a letterboxed input, and how large it was."""

    left: int
    top: int
    width: int
    height: int
    original_width: int
    original_height: int

    @classmethod
    def whole(cls, width: int, height: int) -> "Frame":
        return cls(0, 0, width, height, width, height)

    def from_fractions(self, boxes: NDArray[Any]) -> NDArray[np.float64]:
        """From fractions of the image's sides to the input's pixels."""
        return np.asarray(boxes * np.tile(self[2:4], 2) + np.tile(self[:2], 2))

    def to_original(self, boxes: NDArray[Any]) -> NDArray[np.float64]:
        """From the input's pixels to the image's own, cut to its edges."""
        fractions = (boxes - np.tile(self[:2], 2)) / np.tile(self[2:4], 2)
        return np.asarray(fractions.clip(0, 1) * np.tile(self[4:], 2))


@dataclass(frozen=True)
class Preprocessing:
    """Resize, centre crop and normalise, with the geometry that timm and torchvision use."""

    size: tuple[int, int]
    """Height and width."""
    channels: int
    mean: tuple[float, ...]
    """One for each channel, on the scale 0..1, as is `std`."""
    std: tuple[float, ...]
    interpolation: Interpolation = "bilinear"
    crop_fraction: float = 1.0
    """The image is resized to `size / crop_fraction`, and `size` is cut from its centre."""
    resize: Resize = "crop"
    """Whether that resize keeps the image's proportions (crop) or not (squash). letterbox keeps
    them and the whole image, and pads it. tile is for segmentation, which then resizes nothing."""
    floors_crop: bool = False
    """Whether to crop as transformers does, with the offset rounded down and not to the nearest."""
    value_range: ValueRange = None
    """What `decode_image` needs for 16-bit images that use a part of their range."""

    def __post_init__(self) -> None:
        if not len(self.mean) == len(self.std) == self.channels:
            raise ConfigError(
                f"The input has {self.channels} channel(s), "
                f"but the mean is {list(self.mean)} and the std {list(self.std)}.",
                "Give data.mean and data.std one value for each channel, or change data.channels.",
            )
        if self.interpolation not in get_args(Interpolation):
            raise ConfigError(
                f"The interpolation {self.interpolation!r} is unknown.",
                f"Use one of {', '.join(get_args(Interpolation))}.",
            )
        if self.resize == "letterbox" and self.crop_fraction != 1:
            raise ConfigError(
                "A letterbox keeps the whole image, but the crop fraction would cut it.",
                "Set data.crop_fraction=1.",
            )

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        return (self.channels, *self.size)

    @property
    def resampling(self) -> Image.Resampling:
        """Pillow's filter for `interpolation`."""
        return Image.Resampling[self.interpolation.upper()]

    def __call__(self, image: Image.Image) -> NDArray[np.float32]:
        """Return the evaluation input for an image from `decode_image`."""
        return self.normalise(self.fit(self.convert(image)))

    def for_masks(self) -> "Preprocessing":
        """Every pixel needs a class, so tiles take the place of a centre crop."""
        resize = "tile" if self.resize == "crop" else self.resize
        return replace(self, resize=resize, crop_fraction=1.0, floors_crop=False)

    def convert(self, image: Image.Image) -> Image.Image:
        """Give the image the input's number of channels."""
        mode = "L" if self.channels == 1 else "RGB"
        return image if image.mode == mode else image.convert(mode)

    def frame(self, size: tuple[int, int]) -> Frame:
        """Place an image of this width and height in the letterbox."""
        height, width = self.size
        scale = min(width / size[0], height / size[1])
        across, down = (max(1, round(side * scale)) for side in size)
        return Frame((width - across) // 2, (height - down) // 2, across, down, *size)

    def fit(self, image: Image.Image) -> Image.Image:
        """Resize the image, and cut out its centre or pad it."""
        height, width = self.size
        if image.size == (width, height) and self.crop_fraction == 1:
            return image
        if self.resize == "letterbox":
            frame = self.frame(image.size)
            padded = Image.new(image.mode, (width, height), (PADDING,) * len(image.getbands()))
            padded.paste(image.resize((frame.width, frame.height), self.resampling), frame[:2])
            return padded
        full_width, full_height = self._resized(*image.size)
        whole: Callable[[float], int] = math.floor if self.floors_crop else round
        left, top = whole((full_width - width) / 2), whole((full_height - height) / 2)
        if self.floors_crop and full_width * full_height <= _MAX_WASTE * width * height:
            # The same pixels as in transformers. Resizing only a box rounds a few differently.
            resized = image.resize((full_width, full_height), self.resampling)
            return resized.crop((left, top, left + width, top + height))
        # Resizing only the part that is kept is faster, and safe for a very long, thin image.
        box = (
            left * image.width / full_width,
            top * image.height / full_height,
            (left + width) * image.width / full_width,
            (top + height) * image.height / full_height,
        )
        return image.resize((width, height), self.resampling, box)

    def normalise(
        self, image: Image.Image | Pixels, out: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        """Turn an image of the input's size and channels into float32, channels first."""
        # Either library takes the channels apart faster than NumPy transposes them.
        if isinstance(image, Image.Image):
            bands = b"".join(image.tobytes("raw", band) for band in image.getbands())
            planes = np.frombuffer(bands, np.uint8).reshape(self.input_shape)
        else:
            planes = opencv().split(image)
        values = np.empty((len(planes), *planes[0].shape), np.float32) if out is None else out
        # A channel at a time stays in the CPU's cache.
        for channel, plane, scale, shift in zip(
            values, planes, *self._scale_and_shift, strict=True
        ):
            channel[...] = plane
            channel *= scale
            channel += shift
        return values

    def restore(self, values: NDArray[Any]) -> Image.Image:
        """Undo `normalise`, for people to look at."""
        scale, shift = self._scale_and_shift
        pixels = ((values.transpose(1, 2, 0) - shift) / scale).round().clip(0, 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels)

    def to_json(self) -> dict[str, Any]:
        """Return the plain data that checkpoints and exports store."""
        return {
            "size": list(self.size),
            "channels": self.channels,
            "mean": list(self.mean),
            "std": list(self.std),
            "interpolation": self.interpolation,
            "crop_fraction": self.crop_fraction,
            "resize": self.resize,
            # Only where it is set, so that runs which began without the key still resume.
            **({"floors_crop": True} if self.floors_crop else {}),
            **({"value_range": list(self.value_range)} if self.value_range else {}),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Preprocessing":
        """Restore it from the result of `to_json`."""
        tuples = {key: tuple(fields[key]) for key in ("size", "mean", "std")}
        if fields.get("value_range"):
            tuples["value_range"] = tuple(fields["value_range"])
        return cls(**{**fields, **tuples})

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        least_height, least_width = (math.floor(side / self.crop_fraction) for side in self.size)
        if self.resize == "squash":
            return least_width, least_height
        return (
            max(least_width, least_height * width // height),
            max(least_height, least_width * height // width),
        )

    @cached_property
    def _scale_and_shift(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        mean, std = np.array([self.mean, self.std])
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)
