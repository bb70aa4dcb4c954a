"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019)."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unitrain.data.images.augment_config import AugmentConfig


def mix(
    image: NDArray[np.float32],
    partner: NDArray[np.float32],
    config: AugmentConfig,
    random: Generator,
) -> tuple[NDArray[np.float32], float]:
    """Return a blend of two inputs, and the partner's share of it."""
    if config.cutmix and (not config.mixup or random.random() < 0.5):
        return _paste_patch(image, partner, random.beta(config.cutmix, config.cutmix), random)
    share = random.beta(config.mixup, config.mixup)
    # Shares are mostly near 0 or 1. Unless each image keeps the larger one, a batch would lose
    # some of its images and show others twice.
    share = min(share, 1 - share)
    return image + np.float32(share) * (partner - image), share


def _paste_patch(
    image: NDArray[np.float32], partner: NDArray[np.float32], area: float, random: Generator
) -> tuple[NDArray[np.float32], float]:
    rows, columns = (_random_span(side, math.sqrt(area), random) for side in image.shape[1:])
    patch = partner[:, rows, columns]
    mixed = image.copy()
    mixed[:, rows, columns] = patch
    # The border may have cut the patch, so the share is measured and not the one drawn.
    return mixed, patch.size / image.size


def _random_span(side: int, fraction: float, random: Generator) -> slice:
    length = round(side * fraction)
    start = int(random.integers(side)) - length // 2
    return slice(max(start, 0), start + length)
