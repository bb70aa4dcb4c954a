"""Files that say which images a split has, and leave their labels to another file."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from unitrain.data.images.decode import IMAGE_SUFFIX_PATTERN
from unitrain.data.images.formats.class_folders import splits_in
from unitrain.data.images.formats.locating import Locator
from unitrain.data.listing import subfolders, visible_entries
from unitrain.data.root import Chosen, DataRoot
from unitrain.data.split_names import SplitName, parse_split, split_of
from unitrain.errors import DataError
from unitrain.utils.text import guess_encoding

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_READ_SUFFIXES = (*_TEXT_SUFFIXES, ".json", ".jsonl")
_SUFFIXES = (*_READ_SUFFIXES, ".mat", ".npy", ".pkl", ".xlsx")
_IMAGE = re.compile(
    rf"""(?:^|(?<=[,;\t"]))[^,;\t"]+?(?:{IMAGE_SUFFIX_PATTERN})(?!\w)""", re.IGNORECASE
)
_FILE_NAME = re.compile(r'"file_name"\s*:\s*"([^"]*)"')
_COLUMNS = (r"(image|img|file)[ _]?(name|path|id|index)?s?|path", r"id([ _]\w+)?|name")
_OF_SPLITS = re.compile(r"(?<![a-z])(split|partition)s?(?![a-z])", re.IGNORECASE)
_SPLIT_COLUMN = re.compile(r'(?:^|[,;\t_])[" ]*(?:split|partition|subset)\b', re.IGNORECASE)
# A folder with more such files than this has one for each image.
_MOST_FILES = 100


def has_only_names(file: Path) -> bool:
    """Whether a text file begins with one field on each line."""
    if file.suffix.lower() not in _TEXT_SUFFIXES or not file.is_file():
        return False
    lines = _text(file, 4096).strip().splitlines()
    return bool(lines) and all(
        _IMAGE.fullmatch(line) or not re.search(r"[\s,;|]", line)
        for line in map(str.strip, lines[:-1] or lines)
    )


def take_name_lists(root: DataRoot) -> Chosen:
    """Take from `data.train` and `data.val` the lists that the format's reader has no use for."""

    def is_list(path: Path) -> bool:
        if path == root.file or path.suffix.lower() not in _TEXT_SUFFIXES or path.is_dir():
            return False
        match root.config.name:
            case "folder":
                return path.suffix.lower() != ".txt" or bool(splits_in(root.path))
            case "table":
                return has_only_names(path)
            case name:
                return name == "coco"

    named = root.named()._asdict()
    lists = {key: list(filter(is_list, paths)) for key, paths in named.items()}
    for key in filter(lists.get, lists):
        rest = [path.absolute() for path in named[key] if path not in (*lists[key], root.file)]
        root.config = replace(root.config, **{key: rest or None})  # type: ignore[arg-type]
    return Chosen(**lists)


def files_about_splits(root: DataRoot, image_folders: Iterable[Path]) -> list[Path]:
    """Those that no split was read from: in the root, one folder down, or beside one that was."""
    chosen = [*root.chosen.train, *root.chosen.val]
    below = [] if root.file else sorted(set(subfolders(root.path)).difference(image_folders))
    found = []
    for folder in dict.fromkeys([root.path, *below, *(x.parent for x in chosen if x.is_file())]):
        with suppress(DataError):
            entries = (x for x in visible_entries(folder) if x.name.lower().endswith(_SUFFIXES))
            files = [x for x in map(Path, entries) if parse_split(x.stem) or divides_all(x)]
            found += files if len(files) <= _MOST_FILES else []
    return [file for file in found if file not in chosen and file.is_file()]


def tables_with_splits(root: DataRoot) -> list[Path]:
    """Those in the root that were not read, and have a column such as `split`."""
    files = [] if root.file else map(Path, visible_entries(root.path))
    tables = [x for x in files if x.suffix.lower() in (".csv", ".tsv")][:_MOST_FILES]
    unread = (file for file in tables if file not in root.chosen.train)
    return [x for x in unread if _SPLIT_COLUMN.search(_text(x, 4096).partition("\n")[0])]


def divides_all(file: Path) -> bool:
    """Whether a file is named as one that gives every image's split, like train_test_split.txt."""
    return bool(_OF_SPLITS.search(file.stem)) and not split_of(file.stem)


def of_one_version(files: Iterable[Path], in_use: Iterable[Path]) -> dict[Path, SplitName]:
    """Leave out the lists of another fold, year or purpose: test2.txt may overlap train1.txt."""

    def version(file: Path, name: SplitName) -> tuple[Path, str, str]:
        return file.parent, name.qualifier, name.number

    names = {x: name for x in files if x.suffix.lower() in _READ_SUFFIXES and (name := _name(x))}
    trained = {version(*each) for each in names.items() if each[1].split.startswith("train")}
    own = {version(file, name) for file in in_use if file.is_file() and (name := _name(file))}
    own = own or (trained if len(trained) == 1 else set())
    return {
        file: name
        for file, name in names.items()
        if version(file, name) in own
        or not (
            version(file, name) in trained
            or name.qualifier
            or (name.number and name.split != "test")
        )
    }


def names_in(file: Path) -> set[str]:
    """The images that a list, a table or COCO's JSON names, with or without their suffix."""
    text = _text(file)
    if file.suffix.lower() not in _TEXT_SUFFIXES:
        with suppress(ValueError):
            return {json.loads(f'"{name}"') for name in _FILE_NAME.findall(text)}
        return set()
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    if images := {match[0].strip() for line in lines if (match := _IMAGE.search(line))}:
        return images
    rows = [[cell.strip(' "') for cell in re.split("[,;\t]", line)] for line in lines]
    for pattern in _COLUMNS if rows else ():
        for column, title in enumerate(rows[0]):
            if re.fullmatch(pattern, title, re.IGNORECASE):
                return {row[column] for row in rows[1:] if row[column:]}
    # A number with more after it is a label or a row's index, as in YOLO's files.
    firsts = ((line, re.split(r"[\s,;]", line)[0]) for line in lines)
    return {first for line, first in firsts if first == line or not first.isdecimal()}


def named_image(name: str, file: Path, locator: Locator, top: Path) -> Path | None:
    """The image that a list means. Kaggle's test set has a 1.jpg too, though it may be absent."""
    own = _name(file)
    if not (image := locator.find(name, file, own.split if own else None)):
        return None
    *folders, last = re.split(r"[/\\]", name)
    stated = set(map(split_of, folders[-2:])) - {None}
    actual = set(map(split_of, Path(os.path.relpath(image.parent, top)).parts)) - {None}
    if stated:
        return image if stated & actual else None
    is_apart = own and own.split == "test" and "train" in actual
    return None if is_apart and Path(last).stem.isdecimal() else image


def _name(file: Path) -> SplitName | None:
    return parse_split(file.stem)


def _text(file: Path, size: int = -1) -> str:
    """These files are only consulted, so a fault in one stops nothing."""
    try:
        with file.open("rb") as stream:
            content = stream.read(size)
    except OSError:
        return ""
    return content.decode(guess_encoding(content), "replace").replace("\ufeff", "")
