"""What the readers of data with boxes share: finding files, and saying what is there instead."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from unitrain.data.images.decode import IMAGE_SUFFIXES, UnreadableImageError, decode_photo
from unitrain.data.listing import visible_entries
from unitrain.errors import DataError

_SHOWN = 8


def missing(what: str, path: Path, remedy: str) -> DataError:
    folder = next(parent for parent in path.absolute().parents if parent.is_dir())
    names = [entry.name + "/" * entry.is_dir() for entry in visible_entries(folder)]
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    held = ", ".join(names[:_SHOWN]) + more if names else "nothing"
    return DataError(f"The {what} are missing: there is no {path}. {folder} holds {held}.", remedy)


def apparent_format(root: Path) -> str | None:
    """The format with boxes whose files this folder shows, if any."""
    signs = {
        "coco": ("[Aa]nnotations/*.json", "*/_annotations.coco.json"),
        "voc": ("[Aa]nnotations/*.xml",),
        "yolo": ("labels/train*", "train/labels"),
    }
    found = (name for name, patterns in signs.items() if any(any(root.glob(p)) for p in patterns))
    return next(found, None)


def entries_of(*folders: Path) -> list[Path]:
    return [Path(entry) for each in folders if each.is_dir() for entry in visible_entries(each)]


def named_for(split: Sequence[str], paths: Iterable[Path], pattern: str = "{}") -> Path | None:
    """The path for the first of a split's names that has one. Of several years, the latest."""
    paths = sorted(paths, key=lambda path: path.name, reverse=True)
    for name in split:
        wanted = re.compile(pattern.format(rf"{name}\d*"), re.IGNORECASE)
        if found := next((path for path in paths if wanted.fullmatch(path.name)), None):
            return found
    return None


def files_in(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
    """The images, or other files, at any depth, by their relative names."""
    names = []
    for entry in visible_entries(folder):
        if entry.name.lower().endswith(suffixes):
            names.append(entry.name)
        elif entry.is_dir() and not folder.resolve().is_relative_to(os.path.realpath(entry)):
            names += [f"{entry.name}/{name}" for name in files_in(Path(entry), suffixes)]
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
