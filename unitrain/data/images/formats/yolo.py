"""YOLO text: a file for each image, with a class and a box in fractions on each line."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from unitrain.data.images.annotations import PLAIN, Annotations, BoxCollection, Split, class_name
from unitrain.data.images.class_map import MAX_CLASSES
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.label_names import read_label_names
from unitrain.data.images.formats.layout import entries_of, files_in, missing, named_for
from unitrain.data.images.formats.rows import GAP, read_rows
from unitrain.data.listing import VAL_NAMES
from unitrain.errors import ConfigError, DataError
from unitrain.utils.yaml_text import read_yaml_document

logger = logging.getLogger(__name__)

_LAYOUT = (
    "Point data.root at the folder that holds images/train/ and labels/train/, or "
    "train/images/ and train/labels/; and the same for val."
)
_LINE = "Write a class's number, then centre x, centre y, width and height as fractions of 1."


def read_yolo(
    root: Path, names_file: Path | None, needs_train: bool, complain: Complain
) -> BoxCollection:
    train, val = _folders(root, ("train",)), _folders(root, VAL_NAMES)
    if val and val[0].parts.count("test") > root.parts.count("test") and not val[1].is_dir():
        val = None  # A test split often has no labels.
    if train is None and val is None:
        train = (root / "images", root / "labels") if (root / "images").is_dir() else (root, root)
    if train is None and needs_train:
        raise missing("training images", root / "images" / "train", _LAYOUT)
    names = _names(root, names_file, [each[1] for each in (train, val) if each])
    splits = [each and _read(*each, names, complain) for each in (train, val)]
    used = (
        int(name) for split in splits if split and not names for name in split.annotations.names
    )
    classes = names or tuple(map(str, range(max(used, default=-1) + 1)))
    return BoxCollection(splits[0], splits[1], classes, named=bool(names))


def _folders(root: Path, split: Sequence[str]) -> tuple[Path, Path] | None:
    """Those of the images and of the labels."""
    if folder := named_for(split, filter(Path.is_dir, entries_of(root / "images"))):
        return folder, root / "labels" / folder.name
    if folder := named_for(split, filter(Path.is_dir, entries_of(root))):
        nested = (folder / "images").is_dir()
        return (folder / "images", folder / "labels") if nested else (folder, folder)
    return None


def _names(root: Path, file: Path | None, label_folders: list[Path]) -> tuple[str, ...]:
    described = [path for path in entries_of(root) if path.suffix.lower() in (".yaml", ".yml")]
    listed = [
        *(root / name for name in ("classes.txt", "label_list.txt", "labels.txt", "obj.names")),
        *(folder / "classes.txt" for folder in (root / "labels", *label_folders)),
    ]
    for path in [file] if file else [*described, *filter(Path.is_file, listed)]:
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        if names := _yaml_names(path) if is_yaml else read_label_names(path):
            return names
    if file:
        raise DataError(f"{file} has no key `names`.", "List the classes under it.")
    return ()


def _yaml_names(file: Path) -> tuple[str, ...]:
    try:
        # As plain text, so that a class called `no` or `007` keeps its name.
        document = read_yaml_document(file)
        names = document.get("names", []) if isinstance(document, dict) else []
        if isinstance(names, dict):
            names = [names[str(label)] for label in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("it is no list of names")
        return tuple(map(class_name, names))
    except (KeyError, ValueError, ConfigError) as error:
        fault = f"class {error} is missing" if isinstance(error, KeyError) else error.args[0]
        raise DataError(
            f"The names in {file} cannot be read: {fault.rstrip('.')}.",
            "Write `names: [cat, dog]`, or number them from 0 without gaps.",
        ) from None


def _read(folder: Path, labels: Path, names: Sequence[str], complain: Complain) -> Split:
    images, annotations = files_in(folder), Annotations(labels)
    if not images:
        raise missing("images", folder / "*.jpg", _LAYOUT)
    files = [labels / PurePosixPath(name).with_suffix(".txt") for name in images]
    bare = {file for file in files if not file.exists()}
    if bare == set(files):
        raise missing("labels", files[0], _LAYOUT)
    if bare:
        logger.warning("%d image(s) are background, having no file like %s.", len(bare), min(bare))
    if strays := sorted(_label_files(labels) - set(files)) if labels != folder else []:
        logger.warning(
            "Ignoring %d label file(s) with no image, such as %s.", len(strays), strays[0]
        )
    for file in files:
        annotations.add_image(int(file.stem) if file.stem.isdecimal() else file.stem)
        for line, text in () if file in bare else read_rows(file):
            where = f"{file}, line {line}"
            try:
                label, corners = _entry(text, len(names))
                annotations.add_box(corners, names[label] if names else str(label), PLAIN, where)
            except ValueError as error:
                complain(DataError(f"{where}: in {text[:80]!r}, {error}.", _LINE))
    return Split(folder, images, annotations)


def _label_files(labels: Path) -> set[Path]:
    files = (labels / name for name in files_in(labels, (".txt",)))
    return {file for file in files if file.name != "classes.txt"}


def _entry(text: str, classes: int) -> tuple[int, list[float]]:
    if "." not in text and len(re.split(r"[\s;]+", text)) >= 5:
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)  # A decimal comma.
    try:
        label, *values = map(float, re.split(f"{GAP}+", text))
    except ValueError:
        raise ValueError("not everything is a number") from None
    if not label.is_integer() or not 0 <= label < (classes or MAX_CLASSES):
        raise ValueError(f"the class is not one of 0 to {(classes or MAX_CLASSES) - 1}")
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"there are {len(values)} numbers after the class")
    if max(values) > 2:
        raise ValueError("the box seems to be in pixels")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]  # A polygon.
        return int(label), [min(xs), min(ys), max(xs), max(ys)]
    x, y, width, height = values
    return int(label), [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
