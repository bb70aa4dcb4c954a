"""What the readers share: finding files, and saying what is there instead."""

import itertools
import os
import re
from pathlib import Path

from unitrain.data.images.decode import IMAGE_SUFFIXES, UnreadableImageError, decode_photo
from unitrain.data.listing import abridged, subfolders, visible_entries
from unitrain.data.root import DataRoot
from unitrain.data.split_names import parse_split, split_folders, split_of
from unitrain.errors import DataError

_PEEKED_BYTES = 2**20


def missing(what: str, path: Path, remedy: str) -> DataError:
    folder = next(parent for parent in path.absolute().parents if parent.is_dir())
    names = [entry.name + "/" * entry.is_dir() for entry in visible_entries(folder)]
    held = abridged(names)
    return DataError(f"The {what} are missing: there is no {path}. {folder} holds {held}.", remedy)


def apparent_format(root: Path) -> str | None:
    """The format whose files this folder shows, if any."""
    signs = {
        "coco": ("[Aa]nnotations/*.json", "*/_annotations.coco.json", "result.json"),
        "voc": ("[Aa]nnotations/*.xml", "*/Annotations/*.xml", "train/*.xml"),
        "yolo": ("labels/train*", "train/labels", "obj.names", "data.yaml", "notes.json"),
        "list": ("train_list.txt",),
    }
    files = itertools.chain(root.glob("*.json"), root.glob("*/*.json"))
    if any(mentions(file, '"shapes"') for file in itertools.islice(files, 3)):
        return "labelme"
    found = (name for name, patterns in signs.items() if any(any(root.glob(p)) for p in patterns))
    return next(found, None)


def mentions(file: Path, *words: str) -> bool:
    """Whether the ends of a file, which may be huge, have all these ASCII words in any UTF."""
    try:
        with file.open("rb") as stream:
            head = stream.read(_PEEKED_BYTES)
            stream.seek(max(len(head), file.stat().st_size - _PEEKED_BYTES))
            content = (head + stream.read()).replace(b"\0", b"")
    except OSError:
        return False
    return all(word.encode() in content for word in words)


def entries_of(*folders: Path) -> list[Path]:
    return [Path(entry) for each in folders if each.is_dir() for entry in visible_entries(each)]


def folders_named(pattern: str, folder: Path) -> list[Path]:
    """The subfolders whose names match, in any case."""
    inside = subfolders(folder) if folder.is_dir() else []
    return [each for each in inside if re.fullmatch(pattern, each.name, re.IGNORECASE)]


def folders_of_split(root: DataRoot, file: Path) -> list[Path]:
    """Those in the root, or in its images/, that are named for the same split as a label file."""
    if (wanted := root.name_of(file)) is None:
        return []
    places = (root.path, *folders_named("images", root.path))
    names = {x: root.name_of(x) for place in places for x in split_folders(subfolders(place))}
    own = {folder: name for folder, name in names.items() if name and name.split == wanted.split}
    return sorted(own, key=lambda x: (own[x].number != wanted.number, own[x].rank != wanted.rank))


def split_lists(folder: Path) -> list[Path]:
    """The text files that are named for a split, in the first usual place that has any."""
    sets = folders_named("imagesets", folder)
    mains = [main for each in sets for main in folders_named("main", each)]
    found = [_lists_in_main(main) for main in mains]
    for place in (*sets, folder, *folders_named("meta|lists?|splits?", folder)):
        entries = entries_of(place)
        lists = [x for x in entries if x.suffix.lower() == ".txt" and parse_split(x.stem)]
        # Beside an image, a text file is its label file, whatever its name.
        images = {x.stem for x in entries if x.suffix.lower() in IMAGE_SUFFIXES}
        found.append([path for path in lists if path.stem not in images])
    plain = (lists for lists in found if any(split_of(path.stem) for path in lists))
    return next(plain, None) or next(filter(None, found), [])


def _lists_in_main(main: Path) -> list[Path]:
    """VOC also has a list for each class, such as cat_train.txt. CVAT's may be default.txt."""
    lists = [path for path in entries_of(main) if path.suffix.lower() == ".txt"]
    stems = {path.stem for path in lists}
    return [path for path in lists if path.stem.rpartition("_")[2] not in stems - {path.stem}]


def files_in(
    folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, ancestors: tuple[Path, ...] = ()
) -> list[str]:
    """The images, or other files, at any depth, by their relative names."""
    names, ancestors = [], (*ancestors, folder.resolve())
    for entry in visible_entries(folder):
        if entry.name.lower().endswith(suffixes):
            names.append(entry.name)
        elif entry.is_dir() and not any(
            each.is_relative_to(os.path.realpath(entry)) for each in ancestors
        ):
            names += [f"{entry.name}/{name}" for name in files_in(Path(entry), suffixes, ancestors)]
    return names


def size_of(image: Path, width: object, height: object) -> tuple[int, int]:
    """Some tools state no size, or zeros. The file then has to say it."""
    stated = round(float(str(width or 0))), round(float(str(height or 0)))
    if min(stated) > 0:
        return stated
    try:
        return decode_photo(image, least_side=1).size
    except UnreadableImageError as error:
        raise ValueError(f"no size is stated, and {image} cannot be read: {error.reason}") from None
