"""Images with boxes, as the readers of COCO, Pascal VOC and YOLO data return them."""

import math
import os
import unicodedata
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unitrain.data.images.decode import Photo, UnreadableImageError
from unitrain.data.images.examples import Examples, FileImages, Integers
from unitrain.data.images.jpeg import RowsNeeded
from unitrain.errors import DataError

PLAIN, CROWD, DIFFICULT = 0, 1, 2
"""The kinds of box. Only plain ones are trained on, or have to be found."""

PLACEHOLDERS = ("__ignore__", "_background_", "__background__")
"""What labelme lists among the classes, and no box has."""

UNSTATED = (0, 0)
# Fractions are allowed the error of one pixel in an image of this size.
_NOMINAL_SIDE = 500


class Boxes(NamedTuple):
    corners: NDArray[np.float64]
    """x1, y1, x2 and y2, as fractions of the image's width and height."""
    labels: Integers
    kinds: Integers


class Annotations:
    """Collects one split's boxes, image by image, in a few flat arrays."""

    def __init__(self, source: Path, category_ids: Mapping[str, object] | None = None) -> None:
        self.source = source
        self.category_ids = category_ids
        """COCO's id for each class name."""
        self.image_ids: list[object] = []
        self.flaws: list[DataError] = []
        """The boxes that were left out, or cut to their image."""
        self.names: dict[str, int] = {}
        """The names in use, numbered as they came."""
        self.sizes = array("q")
        self.bounds, self.values = array("q", [0]), array("d")

    def add_image(self, image_id: object, size: tuple[int, int] = UNSTATED) -> None:
        """The boxes that follow are in the pixels of this width and height, or else fractions."""
        self.image_ids.append(image_id)
        self.sizes.extend(size)
        self.bounds.append(self.bounds[-1])

    def add_box(self, corners: Sequence[float], name: str, kind: int, where: str) -> None:
        if not all(map(math.isfinite, corners)):
            raise ValueError(f"a box is {list(corners)}")
        size = (*self.sizes[-2:], *self.sizes[-2:])
        x1, y1, x2, y2 = exact = [
            value / (side or 1) for value, side in zip(corners, size, strict=True)
        ]
        inside = exact if min(exact) >= 0 and max(exact) <= 1 else np.clip(exact, 0, 1).tolist()
        fault = ""
        if x2 <= x1 or y2 <= y1:
            fault = "is empty"
        elif inside[2] - inside[0] < 1e-6 or inside[3] - inside[1] < 1e-6:
            fault = "lies outside its image"
        if fault:
            self._flaw(corners, name, where, fault, "Correct or remove each. They are left out.")
            return
        if inside is not exact and any(
            abs(a - b) * (side or _NOMINAL_SIDE) > 1.001
            for a, b, side in zip(exact, inside, size, strict=True)
        ):
            remedy = "Correct each. They are cut to the image."
            self._flaw(corners, name, where, "reaches outside its image", remedy)
        self.values.extend([*inside, self.names.setdefault(name, len(self.names)), kind])
        self.bounds[-1] += 1

    def extend(self, other: "Annotations") -> None:
        numbers = np.array([self.names.setdefault(name, len(self.names)) for name in other.names])
        values = np.array(other.values).reshape(-1, 6)
        values[:, 4] = numbers[values[:, 4].astype(np.int64)]
        self.values.frombytes(values.tobytes())
        self.bounds.extend([self.bounds[-1] + bound for bound in other.bounds[1:]])
        self.sizes += other.sizes
        self.image_ids += other.image_ids
        self.flaws += other.flaws
        if other.category_ids:
            self.category_ids = {**(self.category_ids or {}), **other.category_ids}

    def _flaw(self, box: Sequence[float], name: str, where: str, fault: str, remedy: str) -> None:
        x1, y1, x2, y2 = box
        cause = f"{where}: the {name} from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}) {fault}."
        self.flaws.append(DataError(cause, remedy))


class Split(NamedTuple):
    folder: Path
    files: list[str]
    """One for each image of the annotations, relative to `folder`."""
    annotations: Annotations


class BoxCollection(NamedTuple):
    """What a folder of data with boxes holds. At least one of the splits is there."""

    train: Split | None
    val: Split | None
    classes: tuple[str, ...]
    named: bool = True
    """False if the classes are bare numbers."""
    numbered: bool = False
    """Whether the labels are the data's own numbers, and `classes` only names them."""


def joined_splits(parts: Sequence[Split]) -> Split | None:
    """One split from the parts that it has, if any."""
    if len(parts) < 2:
        return parts[0] if parts else None
    folder = common_folder(part.folder for part in parts)
    files = [os.path.relpath(part.folder / name, folder) for part in parts for name in part.files]
    for part in parts[1:]:
        parts[0].annotations.extend(part.annotations)
    return Split(folder, files, parts[0].annotations)


def common_folder(folders: Iterable[Path]) -> Path:
    distinct = set(folders)
    if len(distinct) == 1:
        return distinct.pop()
    return Path(os.path.commonpath([folder.absolute() for folder in distinct]))


def around_turned(corners: Sequence[float], degrees: float) -> list[float]:
    """The upright box around one that is turned about its centre, as CVAT's may be."""
    if not degrees:
        return list(corners)
    x1, y1, x2, y2 = corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = (x2 - x1) * cos + (y2 - y1) * sin, (x2 - x1) * sin + (y2 - y1) * cos
    sides = x1 + x2 - across, y1 + y2 - down, x1 + x2 + across, y1 + y2 + down
    return [side / 2 for side in sides]


class AnnotatedImages(FileImages):
    """An image whose size is not the stated one is unreadable: its boxes would be misplaced."""

    def __init__(self, split: Split, label_of: Mapping[str, int]) -> None:
        super().__init__(split.folder, map(os.fsencode, split.files))
        self.annotations = annotations = split.annotations
        self._labels = np.array([label_of[name] for name in annotations.names], np.int64)

    def examples(self) -> Examples:
        """Each image goes by its rarest class, so that a balanced subset shows them all."""
        names, bounds = self._values()[:, 4].astype(np.int64), np.array(self.annotations.bounds)
        by_rarity = np.argsort(np.bincount(names), kind="stable")
        rarest = np.full(len(bounds) - 1, len(by_rarity))
        owners = np.repeat(np.arange(len(rarest)), np.diff(bounds))
        np.minimum.at(rarest, owners, np.argsort(by_rarity)[names])
        return Examples.of(self, np.append(self._labels[by_rarity] + 1, 0)[rarest])

    def boxes(self, row: int) -> Boxes:
        values = self._values()[self.annotations.bounds[row] : self.annotations.bounds[row + 1]]
        names, kinds = values[:, 4:].T.astype(np.int64)
        return Boxes(values[:, :4], self._labels[names], kinds)

    def box_labels(self, rows: Integers) -> Integers:
        """Those of all the boxes of some images."""
        counts = np.diff(self.annotations.bounds)
        wanted = np.repeat(np.isin(np.arange(len(counts)), rows), counts)
        return self._labels[self._values()[wanted, 4].astype(np.int64)]

    def most_boxes(self) -> int:
        return int(np.diff(self.annotations.bounds).max(initial=0))

    def read(self, row: int) -> Image.Image:
        image = super().read(row)
        self._require_size(row, image.size)
        return image

    def read_photo(
        self, row: int, least_side: int | None, cached: bool, rows_needed: RowsNeeded | None
    ) -> Photo:
        photo = super().read_photo(row, least_side, cached, rows_needed)
        self._require_size(row, photo.size)
        return photo

    def content(self, rows: Integers) -> Iterable[bytes]:
        yield from super().content(rows)
        yield from (self.annotations.bounds.tobytes(), self.annotations.values.tobytes())
        yield self._labels.tobytes()

    def _values(self) -> NDArray[np.float64]:
        return np.frombuffer(self.annotations.values, np.float64).reshape(-1, 6)

    def _require_size(self, row: int, size: tuple[int, int]) -> None:
        width, height = stated = tuple(self.annotations.sizes[2 * row : 2 * row + 2])
        if stated not in (UNSTATED, size):
            reason = f"it is {size[0]}x{size[1]}, but its annotation is for {width}x{height}"
            turned = ", as if its EXIF orientation had been ignored" * (stated == size[::-1])
            raise UnreadableImageError(str(self.path(row)), reason + turned)


def class_name(text: object) -> str:
    """Classes are matched by name, so names that look alike have to be alike."""
    name = "" if text is None else " ".join(str(text).replace("\0", "").split())
    if not name:
        raise ValueError("a class has no name")
    return unicodedata.normalize("NFC", name)
