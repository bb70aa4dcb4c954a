"""A folder of images for each class, with or without `train/` and `val/` above them."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from unitrain.data.decode import IMAGE_SUFFIXES
from unitrain.data.examples import Collection, Complain, Examples, FileImages
from unitrain.errors import DataError
from unitrain.text import decode_name

logger = logging.getLogger(__name__)

VAL_NAMES = ("val", "valid", "validation", "test")
"""What a validation split may be called, in order of preference."""

_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


def read_folders(root: Path, complain: Complain) -> Collection:
    train_folder, val_folder = _split_folders(root)
    train_files = _files_by_class(train_folder) if train_folder else {}
    val_files = _files_by_class(val_folder) if val_folder else {}
    classes = tuple(sorted(train_files or val_files))
    for name in sorted(val_files.keys() - classes):
        complain(
            DataError(
                f"{val_folder} has the class {name!r}, which has no images in {train_folder}.",
                "Give the class the same folder name in both, or remove it.",
            )
        )
    return Collection(
        train=_examples(train_folder, train_files, classes) if train_folder else None,
        val=_examples(val_folder, val_files, classes) if val_folder else None,
        classes=classes,
    )


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries in sorted order, without what editors and operating systems leave."""
    try:
        with os.scandir(folder) as entries:
            visible = [
                entry
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FILES
            ]
    except OSError as error:
        raise DataError(
            f"{folder} cannot be read: {error.strerror}.", "Check its access."
        ) from error
    return sorted(visible, key=lambda entry: entry.name)


def _split_folders(root: Path) -> tuple[Path | None, Path | None]:
    folders = {entry.name.lower(): Path(entry) for entry in visible_entries(root) if entry.is_dir()}
    train = folders.get("train")
    val = next((folders[name] for name in VAL_NAMES if name in folders), None)
    # Beside "bus" and "car", a "train" that has no folders in it is a class.
    has_other_folders = bool(folders.keys() - {"train", *VAL_NAMES})
    if has_other_folders and not any(map(_has_folders, filter(None, (train, val)))):
        return root, None
    if train and val and val.name.lower() == "test" and not _has_folders(val):
        logger.warning("%s has no class folders, so it is not used for validation.", val)
        return train, None
    return (train, val) if train or val else (root, None)


def _has_folders(folder: Path) -> bool:
    return any(entry.is_dir() for entry in visible_entries(folder))


def _files_by_class(folder: Path) -> dict[str, list[str]]:
    classes: dict[str, list[str]] = {}
    ignored: list[str] = []
    for entry in visible_entries(folder):
        if entry.is_dir():
            images: list[str] = []
            for name in _walk(Path(entry), entry.name, ancestors=(folder.resolve(),)):
                (images if _is_image(name) else ignored).append(name)
            if images:
                classes.setdefault(_class_name(entry.name), []).extend(images)
            else:
                logger.warning("%s has no images, so it is not a class.", entry.path)
        elif _is_image(entry.name):
            ignored.append(entry.name)
        elif entry.is_symlink() and not Path(entry).exists():
            # It may stand for a class, and dropping that would renumber the others.
            raise DataError(f"{entry.path} is a broken link.", "Repair or remove it.")
    if not classes:
        raise DataError(
            f"{folder} has no class folders with images in them.",
            "Put the images of each class in a folder of its own, such as roses/001.jpg. "
            "For labels in a text file, use data=list.",
        )
    if ignored:
        logger.warning(
            "Ignoring %d file(s) that are not images in a class folder, such as %s.",
            len(ignored),
            folder / ignored[0],
        )
    return classes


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


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _class_name(folder_name: str) -> str:
    # macOS stores accents as separate characters, and unzip leaves Chinese names in GBK.
    return unicodedata.normalize("NFC", decode_name(os.fsencode(folder_name)))


def _examples(folder: Path, files: dict[str, list[str]], classes: tuple[str, ...]) -> Examples:
    groups = [files.get(name, []) for name in classes]
    images = FileImages(folder, (name for group in groups for name in group))
    return Examples.of(images, (label for label, group in enumerate(groups) for _ in group))
