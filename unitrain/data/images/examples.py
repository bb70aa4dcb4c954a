"""Labelled images as every format's reader returns them.

Everything is held in a few arrays and not in an object for each image: a million entries then
take little memory, and workers share it.
"""

import filecmp
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from unitrain.data.images.decode import Photo, ValueRange, decode_image, decode_photo
from unitrain.data.images.jpeg import RowsNeeded
from unitrain.data.images.photo_cache import cached_photo
from unitrain.errors import DataError

Integers: TypeAlias = NDArray[np.int64]

Complain: TypeAlias = Callable[[DataError], None]
"""Takes a problem that reading can go on after. Training raises it; check-data collects it."""


class Images(Protocol):
    def read(self, row: int) -> Image.Image: ...

    def read_photo(
        self, row: int, least_side: int | None, cached: bool, rows_needed: RowsNeeded | None
    ) -> Photo:
        """`least_side` and `rows_needed` are as in `decode_photo`, and `cached` is `data.cache`."""

    def name(self, row: int) -> str:
        """Where a user finds the image."""

    def label_source(self, row: int) -> str:
        """Where a user finds the image's label."""

    def content(self, rows: Integers) -> Iterable[bytes]:
        """Bytes that identify these images, wherever they are kept."""


@dataclass(frozen=True)
class Examples:
    """A selection of images, with a label for each."""

    images: Images
    rows: Integers
    labels: Integers

    @classmethod
    def of(cls, images: Images, labels: ArrayLike) -> "Examples":
        """All of the images, in their order."""
        numbers = np.asarray(labels, np.int64)
        return cls(images, np.arange(len(numbers), dtype=np.int64), numbers)

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, which: Integers | NDArray[np.bool_]) -> "Examples":
        return replace(self, rows=self.rows[which], labels=self.labels[which])


@dataclass(frozen=True)
class Collection:
    """What a data folder holds. At least one of the splits is there."""

    train: Examples | None
    val: Examples | None
    classes: tuple[str, ...] | None = None
    """None if the labels are bare numbers."""
    numbered: bool = False
    """Whether the labels are the data's own numbers, and `classes` only names them."""

    def map(self, change: Callable[[Examples], Examples]) -> "Collection":
        """Apply a change to each split that is there."""
        train, val = (None if split is None else change(split) for split in (self.train, self.val))
        return replace(self, train=train, val=val)


@dataclass(frozen=True)
class ArrayImages:
    """Images in memory."""

    pixels: NDArray[np.uint8]
    """Shaped (count, height, width), or (count, height, width, 3)."""
    image_file: str
    label_file: str

    def read(self, row: int) -> Image.Image:
        pixels = self.pixels[row]
        mode = "L" if pixels.ndim == 2 else "RGB"
        return Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())

    def read_photo(
        self, row: int, least_side: int | None, cached: bool, rows_needed: RowsNeeded | None
    ) -> Photo:
        return Photo(self.pixels[row], (self.pixels.shape[2], self.pixels.shape[1]))

    def name(self, row: int) -> str:
        return f"{self.image_file}, index {row}"

    def label_source(self, row: int) -> str:
        return f"{self.label_file}, index {row}"

    def content(self, rows: Integers) -> Iterable[bytes]:
        yield repr(self.pixels.shape[1:]).encode()
        for start in range(0, len(rows), 256):
            yield self.pixels[rows[start : start + 256]].tobytes()


class FileImages:
    """Image files, named relative to one folder."""

    value_range: ValueRange = None
    _PROBED_FILES = 1024
    _PROBED_BYTES = 4096

    def __init__(self, folder: Path, names: Iterable[bytes]) -> None:
        self.folder = folder
        packed, bounds = bytearray(), array("q", [0])
        for name in names:
            packed += name
            bounds.append(len(packed))
        self._names = np.frombuffer(packed, np.uint8)
        self._bounds = np.frombuffer(bounds, np.int64)

    def relative_name(self, row: int) -> bytes:
        return self._names[self._bounds[row] : self._bounds[row + 1]].tobytes()

    def path(self, row: int) -> Path:
        return self.folder / os.fsdecode(self.relative_name(row))

    def read(self, row: int) -> Image.Image:
        return decode_image(self.path(row), self.value_range)

    def read_photo(
        self, row: int, least_side: int | None, cached: bool, rows_needed: RowsNeeded | None
    ) -> Photo:
        if cached:
            return cached_photo(self.path(row), least_side, self.value_range)
        return decode_photo(self.path(row), least_side, self.value_range, rows_needed)

    def name(self, row: int) -> str:
        return str(self.path(row))

    def label_source(self, row: int) -> str:
        return str(self.path(row))

    def content(self, rows: Integers) -> Iterable[bytes]:
        # Reading all of ImageNet would take an hour, so only some of the files are opened.
        yield self._names.tobytes()
        yield rows.tobytes()
        for row in evenly_spread(rows, self._PROBED_FILES):
            try:
                with self.path(row).open("rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    file.seek(size // 2)
                    yield b"%d:" % size + file.read(self._PROBED_BYTES)
            except OSError:
                yield b"unreadable"  # The loader reports it.


class JoinedImages:
    """The images of several sources, one after another."""

    def __init__(self, parts: Sequence[Examples]) -> None:
        self.parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])

    def locate(self, row: int) -> tuple[Images, int]:
        number = int(np.searchsorted(self._starts, row, "right")) - 1
        part = self.parts[number]
        return part.images, int(part.rows[row - self._starts[number]])

    def read(self, row: int) -> Image.Image:
        images, row = self.locate(row)
        return images.read(row)

    def read_photo(
        self, row: int, least_side: int | None, cached: bool, rows_needed: RowsNeeded | None
    ) -> Photo:
        images, row = self.locate(row)
        return images.read_photo(row, least_side, cached, rows_needed)

    def name(self, row: int) -> str:
        images, row = self.locate(row)
        return images.name(row)

    def label_source(self, row: int) -> str:
        images, row = self.locate(row)
        return images.label_source(row)

    def content(self, rows: Integers) -> Iterable[bytes]:
        yield rows.tobytes()
        for part in self.parts:
            yield from part.images.content(part.rows)


def joined(parts: Sequence[Examples]) -> Examples | None:
    """One split from the parts that it has, if any."""
    if len(parts) < 2:
        return parts[0] if parts else None
    return Examples.of(JoinedImages(parts), np.concatenate([part.labels for part in parts]))


def files_of(examples: Examples) -> Iterator[Path]:
    """The file of each image. Images in arrays have none."""
    source = examples.images
    for place in examples.rows.tolist():
        images, row = source.locate(place) if isinstance(source, JoinedImages) else (source, place)
        if isinstance(images, FileImages):
            yield images.path(row)


def folders_of(examples: Examples) -> set[Path]:
    """Those that hold the images' files. This makes no path for each, so it is quick."""
    if isinstance(images := examples.images, JoinedImages):
        return {folder for part in images.parts for folder in folders_of(part)}
    if not isinstance(images, FileImages):
        return set()
    rows = {images.relative_name(row).rpartition(b"/")[0]: row for row in examples.rows.tolist()}
    return {images.path(row).parent for row in rows.values()}


def set_value_range(examples: Examples, value_range: ValueRange) -> None:
    if isinstance(images := examples.images, FileImages):
        images.value_range = value_range
    for part in images.parts if isinstance(images, JoinedImages) else ():
        set_value_range(part, value_range)


def without(examples: Examples, others: Examples) -> Examples:
    """Leave out the others' files, and their copies, under the same names."""

    def key(file: Path) -> tuple[str, int]:
        return file.name, file.stat().st_size if file.exists() else -1

    alike: dict[tuple[str, int], list[Path]] = {}
    for file in files_of(others):
        alike.setdefault(key(file), []).append(file)

    def is_copy(file: Path, other: Path) -> bool:
        return file == other or (file.exists() and filecmp.cmp(file, other, shallow=False))

    kept = [not any(is_copy(x, y) for y in alike.get(key(x), ())) for x in files_of(examples)]
    return examples.select(np.array(kept)) if kept else examples


def evenly_spread(rows: Integers, count: int) -> list[int]:
    """At most `count` of the rows, from first to last."""
    count = min(count, len(rows))
    return [int(rows[place * len(rows) // count]) for place in range(count)]
