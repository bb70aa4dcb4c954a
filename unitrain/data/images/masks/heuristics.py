"""Which values look like classes, which like slips, and which like marks to be ignored."""

from collections.abc import Collection, Sequence

import numpy as np

from unitrain.data.images.masks.census import DARK, TOPS, Census
from unitrain.data.images.masks.coding import COLOUR, channels_of

MAX_CLASSES = 1000
# The colour of the outlines in Pascal VOC's masks.
_VOC_VOID = COLOUR + 0xE0E0C0
# Grey levels and colours this close are one class: after rounding, and after JPEG.
_NEAR, NEAR_IN_JPEG = 4, 24


def apparent_classes(census: Census, void: Collection[int]) -> list[int]:
    regions = census.regions - set(void)
    if census.has_indices:
        # However rare, an index among the others or next to them is a class.
        last = max(regions - set(TOPS), default=0)
        found = census.pixels.keys() - set(void)
        while last + 1 in found:
            last += 1
        return sorted(x for x in found if x <= last or x in regions or x in TOPS or census.palette)
    kept: list[int] = []
    candidates = sorted(regions | (census.pixels.keys() & set(TOPS)) - set(void))
    if len(candidates) < 2 and len(census.pixels) == 2:
        candidates = sorted(census.pixels.keys() - set(void))
    for value in sorted(candidates, key=lambda value: -census.pixels[value]):
        if (
            len(kept) > MAX_CLASSES
            or not kept
            or not is_alias(value, nearest_of(value, kept), census)
        ):
            kept.append(value)
    return sorted(kept)


def is_alias(value: int, other: int, census: Census) -> bool:
    """Such as 128 for 127, in masks that another program saved."""
    distance = distance_between(value, other)
    if census.is_noisy:
        return distance <= NEAR_IN_JPEG
    is_apart = set(census.files[value]).isdisjoint(census.files.get(other, ()))
    return distance <= _NEAR and is_apart


def distance_between(value: int, other: int) -> int:
    return int(np.abs(channels_of(value) - channels_of(other)).max())


def nearest_of(value: int, others: Sequence[int]) -> int:
    return others[int(np.abs(channels_of(others) - channels_of(value)).sum(1).argmin())]


def void_values(census: Census) -> list[int]:
    """255 is a class among grey levels, and by convention no class among indices."""
    if not census.has_indices:
        return [_VOC_VOID] if _VOC_VOID in census.pixels else []
    is_binary = len(census.pixels) <= 2 and 0 in census.pixels
    return [] if is_binary else [value for value in TOPS if value in census.pixels]


def doubtful_indices(census: Census, void: int) -> list[int]:
    """The indices, if they are so rare beside `void` that they may be slips among grey levels."""
    indices = sorted(value for value in census.pixels if 0 < value < DARK)
    files = {place for value in indices for place in census.files[value]}
    is_rare = 10 * sum(census.pixels[value] for value in indices) < census.pixels[void]
    is_local = 4 * len(files) <= len(census.files[void])
    return indices if is_rare and is_local and not census.palette else []


def blurred_indices(census: Census, values: Sequence[int]) -> list[int]:
    """Resizing a mask of 0 and 4 smoothly leaves lines of 1, 2 and 3 wherever there is a 4."""
    last = max(census.regions.intersection(values), default=0)
    thin = [value for value in values if value < last and value not in census.regions]
    thin = [value for value in thin if 2 * len(census.files[value]) > len(census.files[last])]
    return thin if len(thin) > 1 else []
