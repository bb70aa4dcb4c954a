"""Where YOLO data has its splits, its label files and its class names."""

import os
import re
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from unitrain.data.images.annotations import class_name, common_folder
from unitrain.data.images.decode import IMAGE_SUFFIXES, is_image_name
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.layout import (
    entries_of,
    files_in,
    folders_named,
    missing,
    split_lists,
)
from unitrain.data.images.formats.locating import Locator
from unitrain.data.images.formats.rows import read_rows
from unitrain.data.listing import subfolders
from unitrain.data.root import YAML_SUFFIXES, Chosen, DataRoot
from unitrain.data.split_names import parse_split, split_folders, split_of
from unitrain.errors import ConfigError, DataError
from unitrain.utils.text import read_text
from unitrain.utils.yaml_text import read_yaml_document

LAYOUT = (
    "Point data.root at the folder that holds images/train/ and labels/train/, or train/images/ "
    "and train/labels/; or name the folders or lists of images with data.train= and data.val=."
)
_SETTING = re.compile(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*([^#\s](?:[^#\n]*[^#\s])?)")
_IMAGES = re.compile(r"(jpeg)?images?|(?<![a-z])imgs?", re.IGNORECASE)


class Description(NamedTuple):
    """The YAML file of Ultralytics or MindYOLO, or darknet's .data file."""

    file: Path
    fields: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> "Description":
        if file.suffix.lower() == ".data":
            return cls(file, dict(_SETTING.findall(read_text(file))))
        try:
            # As plain text, so that a class called `no` or `007` keeps its name.
            document = read_yaml_document(file)
        except ConfigError as error:
            raise DataError(error.cause, error.remedy) from None
        if isinstance(document, dict) and isinstance(document.get("data"), dict):
            document = document["data"]
        return cls(file, document if isinstance(document, dict) else {})

    def names(self) -> tuple[str, ...]:
        names = self.fields.get("names") or []
        try:
            if isinstance(names, dict):
                names = [names[str(label)] for label in range(len(names))]
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise ValueError("it is no list of names")
            return tuple(map(class_name, names))
        except (KeyError, ValueError) as error:
            fault = f"class {error} is missing" if isinstance(error, KeyError) else error
            raise DataError(
                f"The names in {self.file} cannot be read: {fault}.",
                "Write `names: [cat, dog]`, or number them from 0 without gaps.",
            ) from None

    def entries(self, split: str) -> list[str]:
        values = [value for key, value in self.fields.items() if split_of(str(key)) == split]
        flat = (x for value in values for x in (value if isinstance(value, list) else [value]))
        return [x for x in flat if isinstance(x, str) and x not in ("", "null", "None", "~")]

    def resolve(self, entry: str, root: Path) -> Path | None:
        """The data has mostly moved, so the longest end of the path that is in the root counts."""
        base = self.fields.get("path")
        path = PurePosixPath(*(x.replace("\\", "/") for x in (base, entry) if isinstance(x, str)))
        parts = [part for part in path.parts if part not in ("/", "..")]
        own = len([part for part in PurePosixPath(entry.replace("\\", "/")).parts if part != ".."])
        # The split's own name must stay, or valid/images would end as images.
        named = [n for n, part in enumerate(parts) if n >= len(parts) - own and parse_split(part)]
        last = named[-1] if named else len(parts) - 1
        inside = subfolders(root)
        places = [root, *inside] if len(inside) == 1 else [root]
        ends = [place.joinpath(*parts[n:]) for n in range(last + 1) for place in places]
        tried = [*ends, Path(os.path.normpath(self.file.parent / path))]
        return next(filter(os.path.exists, tried), None)


class YoloLayout:
    def __init__(self, root: DataRoot) -> None:
        self._root = root
        self._label_folders: dict[Path, Path] = {}
        self.description = self._description()

    def choose(self, complain: Complain) -> Chosen:
        root, folders = self._root, self._folders
        stated = Chosen(*(self._stated(key, complain) for key in Chosen._fields))
        if stated.val and set(stated.val) <= set(stated.train):
            root.notes.append(
                "The data's own file validates on the training images. That is not done."
            )
            stated.val.clear()
        lists = [] if root.file else list(filter(self._lists_images, split_lists(root.path)))
        is_by_lists = len(lists) > 1 or (lists and not folders)
        candidates = lists if is_by_lists else folders
        if any(map(Path.is_dir, stated.train)):
            candidates = folders
        elif not is_by_lists:
            root.leave_out(lists, "the folders give the splits", expected=True)
        bare = [x for x in candidates if self._is_unlabelled_test(x)]
        root.unlabelled(bare)
        candidates = [x for x in candidates if x not in bare]
        is_apart = not any(x.is_relative_to(self._whole) for x in folders)
        if folders and is_apart and not is_by_lists and self._whole != root.path:
            candidates.append(self._whole)  # images/ beside test/images/.
        chosen = root.choose(candidates or ([] if stated.train else [self._whole]), stated)
        if len(candidates) == 1 and not root.classes:
            root.train_on_the_rest(self._whole)
        for folder in set(folders) - {*chosen.train, *chosen.val, *bare}:
            root.share_reason(folder, self._labels_of(folder))
        return chosen

    def images(self, source: Path, complain: Complain) -> tuple[Path, list[str]]:
        """A folder, and the sorted names under it of the images of a folder or a list."""
        if source.is_dir():
            source = _images_in(source) if source != self._root.path else source
            files = [source / name for name in files_in(source)]
            if not files:
                raise missing("images", source / "*.jpg", LAYOUT)
        else:
            self._root.use([source])
            files = self._listed(source, complain)
        # However a split is named, its images then get the same names and the same fingerprint.
        common = common_folder(file.parent for file in files)
        usual = (*self._folders, self._whole)
        folder = next((x for x in usual if common.absolute().is_relative_to(x.absolute())), common)
        names = {os.path.relpath(file, folder) for file in files}
        return folder, sorted(names, key=lambda name: name.split("/"))

    def label_file(self, image: Path) -> Path:
        if image.parent not in self._label_folders:
            self._label_folders[image.parent] = self._labels_of(image.parent)
        return self._label_folders[image.parent] / f"{image.stem}.txt"

    def label_folders(self) -> list[Path]:
        return list(self._label_folders.values())

    def image_stems(self) -> set[str]:
        """Those of the folders whose labels were looked for."""
        entries = entries_of(*self._label_folders)
        return {path.stem for path in entries if path.suffix.lower() in IMAGE_SUFFIXES}

    def _description(self) -> Description | None:
        root, stated = self._root, self._root.config.label_names
        given = [x for x in (root.file, stated) if x and x.suffix.lower() in YAML_SUFFIXES]
        files = given[:1] or [
            file
            for suffixes in (YAML_SUFFIXES, (".data",))
            for file in entries_of(root.path)
            if file.suffix.lower() in suffixes and file.is_file()
        ]
        described = map(Description.read, files)
        found = next((x for x in described if "names" in x.fields or x.entries("train")), None)
        root.use([found.file] if found else [])
        return found

    @cached_property
    def _whole(self) -> Path:
        return _images_in(self._root.path)

    @cached_property
    def _folders(self) -> list[Path]:
        """Those of the images of each split."""
        found: list[Path] = []
        for place in dict.fromkeys((self._whole, self._root.path)):
            inside = [x for x in subfolders(place) if "label" not in x.name.lower()]
            names = {self._root.name_of(folder) for folder in found}
            found += [
                _images_in(x) for x in split_folders(inside) if self._root.name_of(x) not in names
            ]
        return found

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._root.path)

    def _stated(self, split: str, complain: Complain) -> list[Path]:
        if not (described := self.description) or getattr(self._root.config, split):
            return []
        found = {x: described.resolve(x, self._root.path) for x in described.entries(split)}
        paths = [x for x in found.values() if x and (x.is_dir() or self._lists_images(x))]
        if lost := [entry for entry, path in found.items() if path not in paths]:
            cause = f"{described.file} has {lost[0]} for {split}, where no images are found."
            if paths:
                complain(DataError(cause, f"Correct the path, or set data.{split}=."))
            else:
                self._root.notes.append(f"{cause} That split is looked for by its name.")
        return [_images_in(x) if x.is_dir() else x for x in paths]

    def _find(self, name: str, listing: Path) -> Path | None:
        name = name.replace("\\", "/")
        own, exact = self._root.name_of(listing), Path(os.path.normpath(listing.parent / name))
        is_there = is_image_name(name) and os.path.isfile(exact)  # noqa: PTH113
        if is_there and (self._root.file or exact.is_relative_to(self._root.path)):
            return exact
        # A copy of the data may still list the files of the original.
        found = self._locator.find(name, listing, own.split if own else None)
        return found or (exact if is_there else None)

    def _lists_images(self, listing: Path) -> bool:
        return any(self._find(text, listing) for _, text in read_rows(listing))

    def _listed(self, listing: Path, complain: Complain) -> list[Path]:
        files = []
        for line, text in read_rows(listing):
            if file := self._find(text, listing):
                files.append(file)
            else:
                cause = f"{listing}, line {line}: there is no one image for {text[:200]!r}."
                complain(DataError(cause, "Write an image's path on each line."))
        if not files:
            raise DataError(f"{listing} lists no images.", "Write an image's path on each line.")
        return files

    def _is_unlabelled_test(self, source: Path) -> bool:
        if not (name := self._root.name_of(source)) or name.split != "test":
            return False
        if source.is_dir():
            files = [source / each for each in files_in(source)]
        else:
            files = self._listed(source, lambda _: None)
        return not any(self.label_file(file).exists() for file in files)

    def _labels_of(self, folder: Path) -> Path:
        """The same path with labels for images; else labels/ in it or above; else the folder."""
        parts, top = folder.parts, self._root.path
        first = len(top.parts) if folder.is_relative_to(top) else 0
        tried = [
            Path(*parts[:n], _IMAGES.sub(word, parts[n]), *parts[n + 1 :])
            for n in reversed(range(first, len(parts)))
            for word in ("labels", "Labels", "label", "annotations", "Annotations")
            if _IMAGES.search(parts[n])
        ]
        tried += [folder, folder / "labels", Path(top, "labels", *parts[first:]), top / "labels"]
        stems = {x.stem for x in entries_of(folder) if x.suffix.lower() in IMAGE_SUFFIXES}

        def has_labels(place: Path) -> bool:
            return any(x.suffix == ".txt" and x.stem in stems for x in entries_of(place))

        return next(filter(has_labels, tried), tried[0])


def _images_in(folder: Path) -> Path:
    return next(iter(folders_named("images|jpegimages", folder)), folder)
