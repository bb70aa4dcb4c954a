"""The `segmentation.*` settings."""

import math
from dataclasses import dataclass

from unitrain.errors import require


@dataclass(frozen=True)
class SegmentationConfig:
    """The `segmentation.*` settings."""

    dice_weight: float = 1.0
    """Scales the Dice loss, which is added to cross entropy. 0 leaves it out."""

    def __post_init__(self) -> None:
        weight = self.dice_weight
        require(0 <= weight < math.inf, "segmentation.dice_weight", weight, "0 or more")
