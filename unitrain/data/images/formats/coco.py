"""COCO: a JSON file of images, categories and boxes for each split."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unitrain.data.images.annotations import (
    CROWD,
    PLAIN,
    Annotations,
    BoxCollection,
    Split,
    class_name,
)
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.layout import entries_of, missing, named_for, size_of
from unitrain.data.listing import VAL_NAMES
from unitrain.errors import DataError
from unitrain.utils.text import read_text

_LISTS = ("images", "annotations", "categories")
_FAULTS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_LAYOUT = (
    "Point data.root at the folder that holds annotations/instances_train2017.json and "
    "train2017/, and the same for val2017. The year may be left out."
)


def read_coco(root: Path, needs_train: bool, complain: Complain) -> BoxCollection:
    train_file, val_file = _file_of(root, ("train",)), _file_of(root, VAL_NAMES)
    val_folder = _folder_of(root, [name for name in VAL_NAMES if name != "test"])
    if train_file is None and (needs_train or val_file is None):
        name = getattr(_folder_of(root, ("train",)), "name", "train2017")
        raise missing("training annotations", root / f"annotations/instances_{name}.json", _LAYOUT)
    if val_file is None and val_folder is not None:
        tried = root / f"annotations/instances_{val_folder.name}.json"
        raise missing(f"annotations of {val_folder.name}", tried, _LAYOUT)
    if val_file and not needs_train and not _folder_of(root, ("train",)):
        # COCO's annotations come in one archive, and many people fetch only the val images.
        train_file = train_file if (root / "images").is_dir() else None
    train, val = (_read(root, file, complain) if file else None for file in (train_file, val_file))
    names = (
        name for split in (train, val) if split for name in split.annotations.category_ids or ()
    )
    return BoxCollection(train, val, tuple(dict.fromkeys(names)))


def _file_of(root: Path, split: Sequence[str]) -> Path | None:
    file = named_for(split, entries_of(root / "annotations", root), r"(instances?_)?{}\.json")
    if file is None and (folder := _folder_of(root, split)):
        file = folder / "_annotations.coco.json"  # As Roboflow exports it.
    return file if file and file.exists() else None


def _folder_of(root: Path, split: Sequence[str]) -> Path | None:
    return named_for(split, filter(Path.is_dir, entries_of(root, root / "images")))


def _read(root: Path, file: Path, complain: Complain) -> Split:
    document = _parsed(file)
    try:
        categories = sorted(document["categories"], key=lambda each: int(each["id"]))
        names = {int(each["id"]): class_name(each["name"]) for each in categories}
        images = {_key(each["id"]): each for each in document["images"]}
        files = [each["file_name"].replace("\\", "/") for each in images.values()]
        boxes = defaultdict(list)
        for each in document["annotations"]:
            boxes[_key(each["image_id"])].append(each)
    except _FAULTS as error:
        raise _malformed(f"{file}", error) from None
    if not images or len(images) < len(document["images"]):
        fault = "gives one id to several images" if images else "lists no images"
        raise DataError(f"{file} {fault}.", "List each image once, with an id of its own.")
    for key in sorted(boxes.keys() - images.keys()):
        complain(DataError(f"{file}: no image has the id {key}.", "List it, or remove its boxes."))
    folder = _image_folder(root, file, files)
    annotations = Annotations(file, {name: number for number, name in names.items()})
    for (key, image), name in zip(images.items(), files, strict=True):
        try:
            size = size_of(folder / name, image.get("width"), image.get("height"))
        except _FAULTS as error:
            raise _malformed(f"{file}, image {key}", error) from None
        annotations.add_image(image["id"], size)
        for box in boxes[key]:
            where = f"{file.name}, annotation {box.get('id')} of {name}"
            try:
                x, y, width, height = map(float, box["bbox"])
                if (category := int(box["category_id"])) not in names:
                    raise ValueError(f"no category has the id {category}")
                kind = CROWD if int(box.get("iscrowd") or 0) else PLAIN
                annotations.add_box((x, y, x + width, y + height), names[category], kind, where)
            except _FAULTS as error:
                complain(_malformed(where, error))
    return Split(folder, files, annotations)


def _parsed(file: Path) -> dict[str, Any]:
    def without_mask(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("segmentation", None)  # It is nine tenths of the memory.
        return entry

    try:
        document = json.loads(read_text(file), object_hook=without_mask)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON: {error}.", "Export it again.") from None
    for key in _LISTS:
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise DataError(
                f"{file} has no list of {key}.", f"COCO's annotations have {', '.join(_LISTS)}."
            )
    return dict(document)


def _key(image_id: object) -> str:
    """Tools write one id as 7, 7.0 and "7"."""
    return str(image_id).removesuffix(".0")


def _image_folder(root: Path, file: Path, names: Sequence[str]) -> Path:
    split = file.stem.rpartition("_")[2]
    folders = [root / split, root / "images" / split, root / "images", file.parent, root]
    if own := _folder_of(root, [split.rstrip("0123456789")] if split.isalnum() else []):
        folders.insert(2, own)
    for folder in folders:
        if any((folder / name).exists() for name in names[:: len(names) // 100 + 1]):
            return folder
    raise missing(f"images of {file.name}", folders[0] / names[0], _LAYOUT)


def _malformed(where: str, error: Exception) -> DataError:
    return DataError(
        f"{where}: {f'{error} is missing' if isinstance(error, KeyError) else error}.",
        "An image has an id and a file_name, a category an id and a name, and an annotation an "
        "image_id, a category_id and a bbox of [x, y, width, height].",
    )
