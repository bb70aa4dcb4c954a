"""A folder of images for each class, with or without `train/` and `val/` above them."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from unitrain.data.images.decode import IMAGE_SUFFIXES
from unitrain.data.images.examples import Collection, Complain, Examples, FileImages
from unitrain.data.listing import VAL_NAMES, subfolders, visible_entries
from unitrain.errors import DataError
from unitrain.utils.text import guess_encoding

logger = logging.getLogger(__name__)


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


def _split_folders(root: Path) -> tuple[Path | None, Path | None]:
    folders = {folder.name.lower(): folder for folder in subfolders(root)}
    train = folders.get("train")
    val = next((folders[name] for name in VAL_NAMES if name in folders), None)
    others = [folder.name for name, folder in folders.items() if name not in ("train", *VAL_NAMES)]
    splits = [split for split in (train, val) if split]
    # Beside "bus" and "car", a lone "train" that has no folders in it is a class.
    if not splits or (others and len(splits) == 1 and not subfolders(splits[0])):
        return root, None
    if others:
        logger.warning("%s is split already. Ignoring its %s.", root, ", ".join(others))
    if train and val and val.name.lower() == "test" and not subfolders(val):
        logger.warning("%s has no class folders, so it is not used for validation.", val)
        return train, None
    return train, val


def _files_by_class(folder: Path) -> dict[str, list[str]]:
    classes: dict[str, list[str]] = {}
    ignored: list[str] = []
    entries = visible_entries(folder)
    # unzip leaves names that were packed on Chinese Windows in GBK.
    encoding = guess_encoding(b"/".join(os.fsencode(e.name) for e in entries if e.is_dir()))
    for entry in entries:
        if entry.is_dir():
            images: list[str] = []
            for name in _walk(Path(entry), entry.name, ancestors=(folder.resolve(),)):
                (images if _is_image(name) else ignored).append(name)
            if images:
                classes.setdefault(_class_name(entry.name, encoding), []).extend(images)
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


def _class_name(folder_name: str, encoding: str) -> str:
    name = os.fsencode(folder_name).decode(encoding, "backslashreplace")
    return unicodedata.normalize("NFC", name)  # macOS stores an accent as a character of its own.


def _examples(folder: Path, files: dict[str, list[str]], classes: tuple[str, ...]) -> Examples:
    groups = [files.get(name, []) for name in classes]
    images = FileImages(folder, (os.fsencode(name) for group in groups for name in group))
    return Examples.of(images, [label for label, group in enumerate(groups) for _ in group])
