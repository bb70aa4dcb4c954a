"""The `data.augment.*` settings."""

from dataclasses import dataclass
from typing import Literal

from unitrain.data.ranges import check_range, out_of_range


@dataclass(frozen=True)
class AugmentConfig:
    """Random changes to training images, applied in the order of these fields."""

    crop: Literal["none", "random_resized", "pad"] = "none"
    """random_resized scales a random part of the image to data.size. pad adds a black border and
    cuts data.size out at a random place. none crops as evaluation does."""

    crop_area: tuple[float, float] = (0.08, 1.0)
    """The least and greatest share of the image that crop=random_resized keeps."""

    crop_padding: int = 4
    """The width in pixels of the border that crop=pad adds."""

    mosaic: float = 0.0
    """With boxes: the probability of joining four images into one."""

    scale: float = 0.0
    """With boxes or masks: random scaling, by up to this fraction up or down."""

    rotate: float = 0.0
    """With boxes or masks: random rotation, by up to this many degrees. A box grows to hold its
    corners.
    """

    translate: float = 0.0
    """With boxes or masks: random translation, by up to this fraction of each side."""

    flip: float = 0.0
    """The probability of a horizontal flip."""

    jitter: float = 0.0
    """Colour jitter: brightness, contrast and saturation each change by up to this fraction.
    With boxes, HSV's saturation and value do."""

    hue: float = 0.0
    """Colour jitter: the hue turns by up to this fraction of the colour wheel, at most 0.5."""

    rand_augment: int = 0
    """How many RandAugment operations each image gets. 2 is usual."""

    rand_augment_magnitude: float = 5.0
    """The strength of the RandAugment operations, from 0 to 10."""

    erase: float = 0.0
    """Random erasing: the probability of replacing a random rectangle with noise."""

    mixup: float = 0.0
    """Mixup's alpha; 0 turns it off. 0.2 is usual."""

    cutmix: float = 0.0
    """CutMix's alpha; 0 turns it off. 1 is usual. With mixup too, each image gets one of them."""

    vertical_flip: float = 0.0
    """With masks: the probability of a vertical flip."""

    def __post_init__(self) -> None:
        least, greatest = self.crop_area
        if not 0 < least <= greatest <= 1:
            raise out_of_range("augment.crop_area", self.crop_area, "two rising fractions above 0")
        check_range("augment.crop_padding", self.crop_padding, 0)
        check_range("augment.mosaic", self.mosaic, 0, 1)
        check_range("augment.scale", self.scale, 0, 0.9)
        check_range("augment.rotate", self.rotate, 0, 180)
        check_range("augment.translate", self.translate, 0, 0.5)
        check_range("augment.flip", self.flip, 0, 1)
        check_range("augment.vertical_flip", self.vertical_flip, 0, 1)
        check_range("augment.jitter", self.jitter, 0, 1)
        check_range("augment.hue", self.hue, 0, 0.5)
        check_range("augment.rand_augment", self.rand_augment, 0)
        check_range("augment.rand_augment_magnitude", self.rand_augment_magnitude, 0, 10)
        check_range("augment.erase", self.erase, 0, 1)
        check_range("augment.mixup", self.mixup, 0)
        check_range("augment.cutmix", self.cutmix, 0)
