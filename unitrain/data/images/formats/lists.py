"""ImageNet-style lists: a text file for each split, with an image and a label on a line."""

import itertools
import logging
import os
import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from unitrain.data.images.decode import IMAGE_SUFFIX_PATTERN, IMAGE_SUFFIXES
from unitrain.data.images.examples import (
    Collection,
    Complain,
    Examples,
    FileImages,
    evenly_spread,
    joined,
)
from unitrain.data.images.formats.layout import entries_of, folders_of_split, mentions, split_lists
from unitrain.data.images.formats.locating import relocated
from unitrain.data.images.formats.rows import GAP, read_rows
from unitrain.data.ledger import TEST_REASON
from unitrain.data.root import Chosen, DataRoot
from unitrain.data.split_names import split_of
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

# The suffix marks where the path ends. So a path may hold spaces and commas, and a line with
# several labels cannot pass for a path with one.
_ENTRY = re.compile(
    rf"(.+(?:{IMAGE_SUFFIX_PATTERN})){GAP}+([+-]?\d{{1,18}})(?:\.0+)?", re.IGNORECASE
)
_LIKE_AN_ENTRY = re.compile(rf"{IMAGE_SUFFIX_PATTERN}|{GAP}[+-]?\d+$", re.IGNORECASE)


class ListedImages(FileImages):
    """The files that a list names, and the line on which it does."""

    def __init__(self, list_file: Path, complain: Complain, moved: Sequence[str] = ()) -> None:
        """`moved` has a name in place of each of the list's."""
        lines, labels = array("q"), array("q")

        def names() -> Iterator[bytes]:
            for line, name, label in _entries(list_file, complain):
                lines.append(line)
                labels.append(label)
                yield (moved[len(lines) - 1] if moved else name).encode()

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


def read_lists(root: DataRoot, complain: Complain) -> Collection:
    usual = ([root.path / f"{split}_list.txt"] for split in Chosen._fields)
    chosen = root.choose(
        _candidates(root), Chosen(*(list(filter(os.path.lexists, each)) for each in usual))
    )
    if not any(chosen):
        raise DataError(
            f"{root.given} has no train_list.txt, train.txt or other list of images and labels.",
            "Point data.root at the folder with the lists, or name them with data.train= and "
            "data.val=. For a folder of images for each class, use data=folder.",
        )
    root.use([*chosen.train, *chosen.val])
    train, val = (
        joined([_read_list(root, file, split, complain) for file in files])
        for split, files in chosen._asdict().items()
    )
    return Collection(train, val, numbered=True)


def _candidates(root: DataRoot) -> list[Path]:
    """One that is plainly for training or validation counts, so that its faults show."""
    if root.file:
        return []
    texts = (path for path in entries_of(root.path) if path.suffix.lower() == ".txt")
    files = dict.fromkeys([*split_lists(root.path), *texts])
    found = [x for x in files if split_of(x.stem) not in (None, "test") or _has_entries(x)]
    bare = (x for x in files if split_of(x.stem) == "test" and x not in found)
    root.leave_out(bare, TEST_REASON, expected=True)
    return found


def _has_entries(file: Path) -> bool:
    return any(mentions(file, x) or mentions(file, x.upper()) for x in IMAGE_SUFFIXES) and any(
        _ENTRY.fullmatch(text) for _, text in itertools.islice(read_rows(file), 100)
    )


def _read_list(root: DataRoot, list_file: Path, split: str, complain: Complain) -> Examples:
    images = ListedImages(list_file, complain)
    examples = Examples.of(images, images.labels)
    if not examples:
        raise DataError(f"{list_file} lists no images.", "Write lines like `roses/001.jpg 3`.")
    # The split's own folder comes first: train/ and val/ may each have a 0001.jpg of their own.
    own = folders_of_split(root, list_file) if root.name_of(list_file) else [root.path / split]
    for folder in (*own, root.path, root.path / "images", root.top, list_file.parent):
        images.folder = folder
        if any(os.path.lexists(images.path(row)) for row in evenly_spread(examples.rows, 100)):
            return examples
    names = [images.relative_name(row).decode() for row in examples.rows.tolist()]
    if moved := relocated(names, root, list_file):
        images = ListedImages(list_file, lambda _: None, moved)
        images.folder = root.path
        return Examples.of(images, images.labels)
    raise DataError(
        f"{images.label_source(0)}: there is no {names[0]!r} in {root.path}, "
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
