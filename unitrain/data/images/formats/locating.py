"""Finding the files that a list names, though its paths are those of another machine."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from unitrain.data.images.decode import IMAGE_SUFFIXES
from unitrain.data.images.formats.layout import files_in
from unitrain.data.root import DataRoot
from unitrain.data.split_names import Split, split_of

# Label Studio writes /data/local-files/?d=folder/name.jpg.
_SEPARATOR = re.compile(r"[/\\]|\?d=")
_IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?", re.IGNORECASE)
_BY_ROLE = re.compile(rf"{_IMAGE_FOLDER.pattern}|annotations?|anns?|labels?|xmls?|jsons?", re.I)
_DERIVED = re.compile(r"(SegmentationClass|SegmentationObject|\w*Visualization)\w*|masks?")
_KNOWN_SUFFIXES = (*IMAGE_SUFFIXES, ".xml", ".json")


class Locator:
    """All the files of one kind under a folder, by their names without a suffix."""

    def __init__(self, folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> None:
        self._folder = folder
        self.files = [folder / name for name in files_in(folder, suffixes)]
        self._by_stem: dict[str, list[Path]] = {}
        for file in self.files:
            if not any(map(_DERIVED.fullmatch, self._folders(file))):
                self._by_stem.setdefault(_composed(file.stem), []).append(file)
        self._folder_names = {name for file in self.files for name in self._folders(file)}

    def candidates(self) -> list[Path]:
        """The files, less the masks and pictures that tools derive from the images."""
        return [file for files in self._by_stem.values() for file in files]

    def namesakes(self, name: str) -> list[Path]:
        """The files of that name, in any folder and with any suffix."""
        bare = bare_name(name)
        return self._by_stem.get(bare) or self._by_stem.get(unquote(bare), [])

    def find(self, name: str, near: Path, split: Split | None = None) -> Path | None:
        """The one file that fits best: by the end of its path, its split, and then the place.

        `name` may lack the suffix, or have that of a companion. `near` is the file that gives it.
        """
        (*folders, last), found = _SEPARATOR.split(name), self.namesakes(name)
        wanted, place = without_roles(folders)[::-1], without_roles(self._folders(near))
        if wanted and wanted[0] in self._folder_names:
            # A missing cats/1.jpg is never dogs/1.jpg.
            found = [file for file in found if wanted[0] in self._folders(file)]
        if len(found) < 2:
            return found[0] if found else None

        def fit(file: Path) -> tuple[int, ...]:
            own = self._folders(file)
            return (
                _shared(without_roles(own)[::-1], wanted),
                split is not None and split in map(split_of, own),
                _shared(without_roles(own), place),
                -len(without_roles(own)),
                file.name == last,
                any(map(_IMAGE_FOLDER.fullmatch, own)),
            )

        second, best = sorted(found, key=fit)[-2:]
        return None if fit(second) == fit(best) and second.parent != best.parent else best

    def _folders(self, file: Path) -> tuple[str, ...]:
        return file.parent.parts[len(self._folder.parts) :]


def bare_name(name: str) -> str:
    """Without its folders, and the suffix of an image or of its annotations."""
    last = _composed(_SEPARATOR.split(name)[-1])
    return last.rpartition(".")[0] if last.lower().endswith(_KNOWN_SUFFIXES) else last


def without_roles(folders: Iterable[str]) -> list[str]:
    """images/train/a and Annotations/train/a are both train/a."""
    return [folder for folder in folders if not _BY_ROLE.fullmatch(folder)]


def relocated(names: Sequence[str], root: DataRoot, source: Path) -> list[str] | None:
    """The paths under the root of images that are not where `source` says, if most can be told."""
    locator, own = Locator(root.path), root.name_of(source)
    found = [locator.find(name, source, own.split if own else None) for name in names]
    distinct = {name: file for name, file in zip(names, found, strict=True) if file}
    if 2 * len(distinct) <= len(set(names)) or len({*distinct.values()}) < len(distinct):
        return None
    pairs = zip(names, found, strict=True)
    return [os.path.relpath(file, root.path) if file else name for name, file in pairs]


def partly_relocated(folder: Path, names: list[str], root: DataRoot, source: Path) -> list[str]:
    """Where most names are right for `folder`, find those whose own folders are not there."""
    parents = {name.rpartition("/")[0] for name in names}
    lost = {parent for parent in parents if not os.path.isdir(folder / parent)}  # noqa: PTH112
    foreign = [name for name in names if name.rpartition("/")[0] in lost]
    if not foreign or not (moved := relocated(foreign, root, source)):
        return names
    pairs = zip(foreign, moved, strict=True)
    found = {old: os.path.relpath(root.path / new, folder) for old, new in pairs if old != new}
    return [found.get(x, x) for x in names] if set(names).isdisjoint(found.values()) else names


def _composed(name: str) -> str:
    """macOS stores an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of their common beginning."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(first), len(second)))
