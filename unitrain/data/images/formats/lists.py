"""ImageNet-style lists: `train_list.txt` and `val_list.txt`, with a file and a label on a line."""

import logging
import os
import re
import unicodedata
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from unitrain.data.images.decode import IMAGE_SUFFIXES
from unitrain.data.images.examples import Collection, Complain, Examples, FileImages, evenly_spread
from unitrain.data.images.formats.rows import GAP, read_rows
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

# The suffix marks where the path ends. So a path may hold spaces and commas, and a line with
# several labels cannot pass for a path with one.
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_ENTRY = re.compile(rf"(.+(?:{_SUFFIX})){GAP}+([+-]?\d{{1,18}})(?:\.0+)?", re.IGNORECASE)
_LIKE_AN_ENTRY = re.compile(rf"{_SUFFIX}|{GAP}[+-]?\d+$", re.IGNORECASE)


class ListedImages(FileImages):
    """The files that a list names, and the line on which it does."""

    def __init__(self, list_file: Path, complain: Complain) -> None:
        lines, labels = array("q"), array("q")

        def names() -> Iterator[bytes]:
            for line, name, label in _entries(list_file, complain):
                lines.append(line)
                labels.append(label)
                yield name.encode()

        super().__init__(list_file.parent, names())
        self.labels = np.frombuffer(labels, np.int64)
        self._lines = np.frombuffer(lines, np.int64)
        self._list_name = list_file.name

    def path(self, row: int) -> Path:
        name = self.relative_name(row)
        if name.isascii():
            return self.folder / name.decode()
        paths = [self.folder / os.fsdecode(spelling) for spelling in _spellings(name.decode())]
        return next(filter(os.path.lexists, paths), paths[0])

    def name(self, row: int) -> str:
        return f"{self.path(row)} ({self.label_source(row)})"

    def label_source(self, row: int) -> str:
        return f"{self._list_name}, line {self._lines[row]}"


def read_lists(root: Path, complain: Complain) -> Collection:
    train, val = (_read_list(root, split, complain) for split in ("train", "val"))
    if train is None and val is None:
        raise DataError(
            f"{root} has no train_list.txt.",
            "Point data.root at the folder with train_list.txt and val_list.txt. "
            "For a folder of images for each class, use data=folder.",
        )
    return Collection(train, val)


def _read_list(root: Path, split: str, complain: Complain) -> Examples | None:
    list_file = root / f"{split}_list.txt"
    if not os.path.lexists(list_file):
        return None
    images = ListedImages(list_file, complain)
    examples = Examples.of(images, images.labels)
    if not examples:
        raise DataError(f"{list_file} lists no images.", "Write lines like `roses/001.jpg 3`.")
    # The split's own folder comes first: train/ and val/ may each have a 0001.jpg of their own.
    for folder in (root / split, root, root / "images"):
        images.folder = folder
        if any(os.path.lexists(images.path(row)) for row in evenly_spread(examples.rows, 100)):
            return examples
    raise DataError(
        f"{images.label_source(0)}: there is no {images.relative_name(0).decode()!r} in {root}, "
        "and the list's other files are missing too.",
        f"Write the paths relative to that folder, or to {split}/ or images/ in it.",
    )


def _entries(list_file: Path, complain: Complain) -> Iterator[tuple[int, str, int]]:
    """The line number, path and label of each entry."""
    in_header = True
    for line, text in read_rows(list_file):
        if entry := _ENTRY.fullmatch(text):
            in_header = False
            yield line, entry[1].replace("\\", "/"), int(entry[2])
        elif in_header and not _LIKE_AN_ENTRY.search(text):
            logger.info("%s, line %d: taking %r for a header.", list_file.name, line, text)
        else:
            complain(
                DataError(
                    f"{list_file.name}, line {line}: {text[:200]!r} is not an image and its label.",
                    "Write a path that ends in an image's suffix, then one whole number, "
                    "like `roses/001.jpg 3`.",
                )
            )


def _spellings(name: str) -> Iterator[bytes]:
    """The bytes that a name may have on disk, after a stay on macOS or Chinese Windows."""
    yield name.encode()
    yield unicodedata.normalize("NFC", name).encode()
    yield unicodedata.normalize("NFD", name).encode()
    yield name.encode("gb18030")
