"""Image files with their masks, and a cache of those that are decoded."""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unitrain.data.images.decode import Pixels, UnreadableImageError
from unitrain.data.images.examples import FileImages, Integers
from unitrain.data.images.masks.classes import Settled
from unitrain.data.images.masks.coding import IGNORED
from unitrain.data.images.masks.decode import decode_mask
from unitrain.data.images.masks.survey import Survey, size_mismatch
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.utils.cache import cached

MEMORY_CACHE_BYTES = 2**30


class Decoded(NamedTuple):
    pixels: Pixels
    labels: NDArray[np.int16]


class MaskedImages(FileImages):
    def __init__(self, folder: Path, surveys: Sequence[Survey], settled: Settled) -> None:
        super().__init__(folder, (os.fsencode(each.pair.image) for each in surveys))
        self._masks = FileImages(folder, (os.fsencode(each.pair.mask) for each in surveys))
        self.coding, self._by_colour = settled.coding, settled.census.by_colour
        self._values, labels = np.array(sorted(settled.labels.items())).T
        self._labels = labels.astype(np.int16)
        self.sizes = np.array([each.size for each in surveys], np.int64).reshape(-1, 2)
        """Each image's width and height."""
        self.class_pixels = np.zeros((len(surveys), len(self.coding.classes)), np.int32)
        for counts, survey in zip(self.class_pixels, surveys, strict=True):
            labels = self._labels_of(settled.census.values_in(survey))
            np.add.at(counts, labels[labels != IGNORED], survey.pixels[labels != IGNORED])

    def label_source(self, row: int) -> str:
        return self._masks.name(row)

    def content(self, rows: Integers) -> Iterable[bytes]:
        yield from super().content(rows)
        yield from self._masks.content(rows)
        yield self.class_pixels[rows].tobytes()

    def read_labels(self, row: int) -> NDArray[np.int16]:
        path = self._masks.path(row)
        values, palette, *_ = decode_mask(path)
        if values.shape[::-1] != tuple(self.sizes[row]):
            raise UnreadableImageError(str(path), "it has changed since the run began")
        if values.dtype != np.uint8:
            return self._labels_of(values)
        table = palette if self._by_colour and palette is not None else np.arange(256)
        return np.asarray(self._labels_of(table)[values])

    def decode(self, row: int, preprocessing: Preprocessing) -> Decoded:
        image, labels = preprocessing.convert(self.read(row)), self.read_labels(row)
        if image.size != (size := (labels.shape[1], labels.shape[0])):
            raise size_mismatch(self.path(row), image.size, self._masks.path(row), size, True)
        return Decoded(np.asarray(image), labels)

    def identity(self, row: int) -> str:
        """It changes with either file, and with the meaning of the mask's values."""
        files = [path.absolute() for path in (self.path(row), self._masks.path(row))]
        states = [(x, x.stat().st_size, x.stat().st_mtime_ns) for x in files if x.exists()]
        meaning = self._values.tobytes(), self._labels.tobytes(), self._by_colour, self.value_range
        return hashlib.sha256(ascii((states, meaning)).encode()).hexdigest()[:32]

    def _labels_of(self, values: NDArray[Any]) -> NDArray[np.int16]:
        places = np.searchsorted(self._values, values).clip(max=len(self._values) - 1)
        return np.asarray(self._labels[places])


class DecodedCache:
    """Spares decoding a large image for each crop. Each process has the most recent ones."""

    def __init__(self) -> None:
        self._recent: OrderedDict[int, Decoded] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[type["DecodedCache"], tuple[()]]:
        return DecodedCache, ()

    def get(
        self, images: MaskedImages, row: int, preprocessing: Preprocessing, most: int
    ) -> Decoded:
        """Keep up to `most` bytes, and always the last image."""
        with self._lock:
            if row not in self._recent:
                self._recent[row] = images.decode(row, preprocessing)
                self._bytes += sum(array.nbytes for array in self._recent[row])
            self._recent.move_to_end(row)
            while self._bytes > most and len(self._recent) > 1:
                self._bytes -= sum(array.nbytes for array in self._recent.popitem(last=False)[1])
            return self._recent[row]


def decoded_on_disk(images: MaskedImages, row: int, preprocessing: Preprocessing) -> Decoded:
    """`data.cache=true`. The files are mapped, so a crop reads only its own rows."""

    def create(folder: Path) -> None:
        decoded = images.decode(row, preprocessing)
        folder.mkdir()
        for name, array in decoded._asdict().items():
            np.save(folder / name, array)

    folder = cached(f"masks/{images.identity(row)}-{preprocessing.channels}", create)
    return Decoded(*(np.load(folder / f"{name}.npy", mmap_mode="r") for name in Decoded._fields))
