"""The range of 16-bit images, of which a sensor often uses a small part."""

import numpy as np

from unitrain.data.images.decode import ValueRange, deep_values
from unitrain.data.images.examples import Examples, evenly_spread, files_of
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.root import DataRoot

_PROBED_IMAGES = 64
_WHOLE = (0, 0xFFFF)
_SENSOR_BITS = (8, 10, 12, 14, 16)
_FEWEST_LEVELS = 32


def choose_value_range(
    root: DataRoot, of_weights: Preprocessing | None, examples: Examples
) -> ValueRange:
    """One range serves all the images, so that a brighter one stays brighter."""
    if stated := root.config.value_range or (of_weights and of_weights.value_range):
        return None if tuple(stated) == _WHOLE else stated
    places = np.array(evenly_spread(np.arange(len(examples)), _PROBED_IMAGES), np.int64)
    files = (
        x for x in files_of(examples.select(places)) if x.suffix.lower() not in (".jpg", ".jpeg")
    )
    extremes = [(int(x.min()), int(x.max())) for x in map(deep_values, files) if x is not None]
    if not extremes:
        return None
    low, high = min(low for low, _ in extremes), max(high for _, high in extremes)
    chosen = 0, next(2**bits - 1 for bits in _SENSOR_BITS if high < 2**bits)
    if 0 < (high - low) * 256 < _FEWEST_LEVELS * chosen[1]:
        chosen = low, high  # As from a thermal camera.
    if chosen == _WHOLE:
        return None
    found = f"{len(extremes)} sampled 16-bit images have values from {low} to {high}."
    if root.classes:
        root.notes.append(f"{found} The model reads 0 to 65535, so they have little contrast.")
        return None
    root.notes.append(
        f"{found} So {chosen[0]} is read as black and {chosen[1]} as white. "
        "data.value_range=[LOW,HIGH] sets that."
    )
    return chosen
