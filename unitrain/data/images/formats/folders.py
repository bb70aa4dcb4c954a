"""A folder of images for each class, with or without folders of splits above them."""

import os
import re
import unicodedata
from collections.abc import Collection as Names
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unitrain.data.images.decode import IMAGE_SUFFIX_PATTERN, is_image_name
from unitrain.data.images.examples import Collection, Complain, Examples, FileImages, joined
from unitrain.data.images.formats.class_folders import choose_folders
from unitrain.data.images.formats.label_names import find_label_names
from unitrain.data.images.formats.rows import read_rows
from unitrain.data.listing import decoded_names, subfolders, visible_entries
from unitrain.data.root import DataRoot
from unitrain.errors import DataError

# Where CVAT and Roboflow put the images that nobody has labelled.
_NO_CLASS = ("no_label", "Unlabeled")
_LISTED = re.compile(rf"(.+?)(?:{IMAGE_SUFFIX_PATTERN})(?!\w)", re.IGNORECASE)
_MASK = re.compile(r"[_-]mask(_\d+)?$", re.IGNORECASE)

_Files = dict[str, list[str]]


def read_folders(root: DataRoot, complain: Complain) -> Collection:
    sources, splits = choose_folders(root)
    files = {
        folder: _files_by_class(root, folder, splits)
        for folder in dict.fromkeys(source.folder for each in sources for source in each)
    }
    train, val = ({name for x in each for name in files[x.folder]} for each in sources)
    classes = tuple(sorted(train or val))
    if len(classes) == 1 and sources[0] and not root.classes:
        _require_no_wrapper(root, sources[0][0].folder, *files[sources[0][0].folder].values())
    for source in sources[1]:
        for name in sorted(files[source.folder].keys() - classes):
            complain(
                DataError(
                    f"{source.folder} has the class {name!r}, "
                    f"which has no images in {sources[0][0].folder}.",
                    "Give the class the same folder name in both, or remove it.",
                )
            )

    def examples(folder: Path, listing: Path | None) -> Examples:
        groups = [files[folder].get(name, []) for name in classes]
        names = [name for group in groups for name in group]
        labels = [label for label, group in enumerate(groups) for _ in group]
        found = Examples.of(FileImages(folder, map(os.fsencode, names)), labels)
        return found.select(_listed(names, listing, complain)) if listing else found

    if names_file := find_label_names(root.path):
        root.leave_out([names_file], "the folders name the classes", expected=True)
    root.use(source.listing for each in sources for source in each if source.listing)
    parts = [joined([examples(*source) for source in each]) for each in sources]
    return Collection(parts[0], parts[1], classes)


def _files_by_class(root: DataRoot, folder: Path, splits: Names[Path]) -> _Files:
    classes: _Files = {}
    entries = [entry for entry in visible_entries(folder) if Path(entry) not in splits]
    names = decoded_names([os.fsencode(entry.name) for entry in entries])
    for entry, name in zip(entries, names, strict=True):
        path = Path(entry)
        if name in _NO_CLASS and name not in root.classes:
            root.unlabelled([path])
        elif entry.is_dir():
            images = list(filter(is_image_name, _walk(path, entry.name, (folder.resolve(),))))
            if images:
                # macOS stores an accent as a character of its own.
                classes.setdefault(unicodedata.normalize("NFC", name), []).extend(images)
            else:
                root.leave_out([path], "a folder with no images is not a class")
        elif is_image_name(name):
            root.leave_out([path], "they are in no class folder")
        elif entry.is_symlink() and not path.exists():
            # It may stand for a class, and dropping that would renumber the others.
            raise DataError(f"{path} is a broken link.", "Repair or remove it.")
    _leave_out_lookalikes(root, folder, classes)
    if not classes:
        raise DataError(
            f"{folder} has no class folders with images in them.",
            "Put the images of each class in a folder of its own, such as roses/001.jpg. "
            "For labels in a text file, use data=list or data=table. "
            "If this folder is itself a class, set data.train=. for the root.",
        )
    return classes


def _require_no_wrapper(root: DataRoot, folder: Path, files: list[str]) -> None:
    """The one folder with images may hold the data further down."""
    inner = os.path.commonpath([file.rpartition("/")[0] for file in files])
    if subfolders(folder / inner):
        raise DataError(
            f"All images of {root.given} are in {inner}, which would be the only class.",
            f"Set data.root={root.shown([folder / inner])}.",
        )


def _leave_out_lookalikes(root: DataRoot, folder: Path, classes: _Files) -> None:
    """A second copy of the class folders is no class, and a photo's mask is no photo."""
    if root.all_are_classes:
        return
    for name, files in list(classes.items()):
        inner = {file.split("/")[1] for file in files}
        if len(inner) > 1 and inner <= classes.keys() - {name} and name not in root.classes:
            reason = "it has the class folders once more; data.train=. makes it a class"
            root.leave_out([folder / files[0].partition("/")[0]], reason)
            del classes[name]
        elif marked := {x for x in files if "mask" in x.partition("/")[2].lower()}:
            photos = {Path(x).stem for x in files if x not in marked}
            masks = {x for x in marked if _MASK.sub("", Path(x).stem) in photos}
            masks = {x for x in masks if _MASK.search(Path(x).stem) or "/masks/" in x.lower()}
            reason = "they are masks of other images; data=masks reads such pairs"
            root.leave_out((folder / file for file in masks), reason)
            classes[name] = [file for file in files if file not in masks]


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
    """The relative name of every file under a folder, following links."""
    real = folder.resolve()
    if real in ancestors:
        raise DataError(f"{folder} is a link to a folder that holds it.", "Remove the link.")
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from _walk(Path(entry), f"{prefix}/{entry.name}", (*ancestors, real))
        else:
            yield f"{prefix}/{entry.name}"


def _listed(names: list[str], listing: Path, complain: Complain) -> NDArray[np.bool_]:
    """Mark the images that a list names, by their class folder and name, or by the name alone."""
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        stem = name.rpartition(".")[0]
        for key in {stem, stem.rpartition("/")[2]}:
            rows.setdefault(key, []).append(row)
    marks = np.zeros(len(names), bool)
    if not (lines := list(read_rows(listing))):
        raise DataError(f"{listing} lists no images.", "Write paths like roses/001.jpg.")
    for line, text in lines:
        parts = re.split(r"[/\\]", match[1] if (match := _LISTED.match(text)) else text)
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        if len(found := next(filter(None, map(rows.get, endings)), [])) == 1:
            marks[found] = True
        else:
            complain(
                DataError(
                    f"{listing}, line {line}: {text[:200]!r} names {len(found) or 'no'} images.",
                    "Write paths like roses/001.jpg, or set data.train=. to pass over the lists.",
                )
            )
    return marks
