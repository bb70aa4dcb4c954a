"""How an image of any size goes through a model of one size, in validation and in prediction."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unitrain.data.images.decode import Pixels, opencv
from unitrain.data.images.masks.coding import IGNORED
from unitrain.data.images.preprocessing import Frame, Preprocessing

# Neighbours overlap by at least this share of a side, since a model sees least at its borders.
OVERLAP = 0.25

Region = tuple[slice, slice]


class Tile(NamedTuple):
    """One input of the model. Each pixel of an image is owned by exactly one of its tiles."""

    preprocessing: Preprocessing
    seen: Region
    """The rows and columns of the image that the model gets."""
    owned: Region
    """Those that it predicts."""
    inner: Region
    """Where the owned pixels lie in the input. They have another size there if it is resized."""

    def input(self, pixels: Pixels) -> NDArray[np.float32]:
        """`pixels` are the whole image's, with the input's channels."""
        if self.preprocessing.resize != "tile":
            return self.preprocessing(Image.fromarray(pixels))
        part = pixels[self.seen]
        height, width = self.preprocessing.size
        padding = [(0, height - part.shape[0]), (0, width - part.shape[1]), (0, 0)][: part.ndim]
        return self.preprocessing.normalise(np.pad(part, padding, "symmetric"))

    def target(self, labels: NDArray[np.int16]) -> NDArray[np.int16]:
        """Return the input's mask, in which the pixels that it does not own are ignored."""
        cv2, target = opencv(), np.full(self.preprocessing.size, IGNORED, np.int16)
        size, method = _size(self.inner), cv2.INTER_NEAREST_EXACT
        target[self.inner] = cv2.resize(labels[self.owned], size, interpolation=method)
        return target

    def labels(self, logits: NDArray[Any]) -> NDArray[np.int64]:
        """Return the class of each owned pixel."""
        logits, size = logits[:, self.inner[0], self.inner[1]], _size(self.owned)
        if size == _size(self.inner):
            return np.asarray(logits.argmax(0))
        # Class by class, since all of them at the image's size may not fit in memory.
        labels, best = np.zeros(size[::-1], np.int64), np.full(size[::-1], -np.inf, np.float32)
        for label, plane in enumerate(logits):
            enlarged = opencv().resize(plane.astype(np.float32), size)
            labels[enlarged > best] = label
            np.maximum(best, enlarged, out=best)
        return labels


def tile_count(size: tuple[int, int], preprocessing: Preprocessing) -> int:
    """How many cover an image of this width and height. One that is resized is one tile."""
    if preprocessing.resize != "tile":
        return 1
    return math.prod(map(_count, reversed(size), preprocessing.size))


def tile_of(size: tuple[int, int], preprocessing: Preprocessing, number: int = 0) -> Tile:
    (width, height), (tall, wide) = size, preprocessing.size
    if preprocessing.resize == "tile":
        row, column = divmod(number, _count(width, wide))
        spans = zip(_span(height, tall, row), _span(width, wide, column), strict=True)
        return Tile(preprocessing, *spans)
    is_padded = preprocessing.resize == "letterbox"
    frame = preprocessing.frame(size) if is_padded else Frame.whole(wide, tall)
    inner = slice(frame.top, frame.top + frame.height), slice(frame.left, frame.left + frame.width)
    whole = slice(0, height), slice(0, width)
    return Tile(preprocessing, whole, whole, inner)


def _count(length: int, side: int) -> int:
    return 1 + math.ceil(max(length - side, 0) / max(1, int(side * (1 - OVERLAP))))


def _span(length: int, side: int, place: int) -> tuple[slice, slice, slice]:
    """Tiles are spread evenly along an axis, and a pixel belongs to the nearest centre."""
    last = _count(length, side) - 1
    before, start, after = (
        n * (length - side) // max(last, 1) for n in range(place - 1, place + 2)
    )
    low = (before + start + side) // 2 if place else 0
    high = (start + after + side) // 2 if place < last else length
    return slice(start, start + side), slice(low, high), slice(low - start, high - start)


def _size(region: Region) -> tuple[int, int]:
    rows, columns = region
    return columns.stop - columns.start, rows.stop - rows.start
