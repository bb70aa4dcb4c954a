"""COCO: a JSON file of images, categories and boxes for each split."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from unitrain.data.images.annotations import (
    CROWD,
    PLACEHOLDERS,
    PLAIN,
    Annotations,
    BoxCollection,
    Split,
    around_turned,
    class_name,
    joined_splits,
)
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.layout import (
    entries_of,
    folders_named,
    folders_of_split,
    mentions,
    missing,
    size_of,
)
from unitrain.data.images.formats.locating import partly_relocated, relocated
from unitrain.data.listing import subfolders
from unitrain.data.root import DataRoot
from unitrain.data.split_names import split_folders, split_of
from unitrain.errors import DataError
from unitrain.utils.text import read_text

_LISTS = ("images", "annotations", "categories")
_FAULTS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_LAYOUT = (
    "Point data.root at the folder that holds the JSON files and the images, or name the files "
    "with data.train= and data.val=."
)
# A folder with more JSON files than this has one for each image.
_MOST_FILES = 100


def read_coco(root: DataRoot, needs_train: bool, complain: Complain) -> BoxCollection:
    train_files, val_files = chosen = root.choose([] if root.file else _candidates(root))
    folders = split_folders(filter(Path.is_dir, entries_of(root.path, root.path / "images")))
    folder_of = {split_of(folder.name): folder for folder in folders}
    if not train_files and (needs_train or not val_files):
        name = getattr(folder_of.get("train"), "name", "train2017")
        tried = root.path / f"annotations/instances_{name}.json"
        raise missing("training annotations", tried, _LAYOUT)
    is_named = any(map(root.name_of, train_files)) and not any(root.named())
    if not val_files and is_named and (folder := folder_of.get("val")):
        tried = root.path / f"annotations/instances_{folder.name}.json"
        raise missing(f"annotations of {folder.name}", tried, _LAYOUT)
    if val_files and not needs_train and "val" in folder_of and "train" not in folder_of:
        # COCO's annotations come in one archive, and many people fetch only the val images.
        root.leave_out(train_files, "their images are not there", expected=True)
        chosen.train.clear()
    root.use([*train_files, *val_files])
    parents: set[str] = set(PLACEHOLDERS)
    splits = [joined_splits([_read(root, x, parents, complain) for x in each]) for each in chosen]
    every = [split.annotations for split in splits if split]
    parents -= {name for each in every for name in each.names}
    names = (name for each in every for name in each.category_ids or () if name not in parents)
    return BoxCollection(splits[0], splits[1], tuple(dict.fromkeys(names)))


def _candidates(root: DataRoot) -> list[Path]:
    """The JSON files with boxes. One that is plainly a split's counts, so that its fault shows."""
    first = subfolders(root.path)
    second = [inner for folder in first for inner in folders_named("annotations?|labels", folder)]
    found = []
    for folder in (root.path, *first, *second):
        files = [path for path in entries_of(folder) if path.suffix.lower() == ".json"]
        for file in files if len(files) <= _MOST_FILES else ():
            name = root.name_of(file)
            is_plain = split_of(file.stem) or file.name == "_annotations.coco.json"
            has_boxes = any(mentions(file, f'"{key}"', '"bbox"') for key in _LISTS)
            if has_boxes or (
                name and is_plain and name.split != "test" and not mentions(file, '"shapes"')
            ):
                found.append(file)
            else:
                root.leave_out([file], "they hold no COCO boxes", expected=True)
    instances = [file for file in found if file.name.startswith("instances_")]
    others = [x for x in found if instances and x.name.startswith(("person_keypoints_", "stuff_"))]
    root.leave_out(others, "only the instances' boxes are read", expected=True)
    return [file for file in found if file not in others]


def _read(root: DataRoot, file: Path, parents: set[str], complain: Complain) -> Split:
    """`parents` gains the categories that group others, as Roboflow's first one does."""
    document = _parsed(file)
    try:
        categories = sorted(document["categories"], key=lambda each: int(each["id"]))
        names = {int(each["id"]): class_name(each["name"]) for each in categories}
        above = (
            each.get("supercategory")
            for each in categories
            if each.get("supercategory") != each["name"]
        )
        parents.update({class_name(name) for name in above if name} & {names.get(0)})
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
    folder, files = _image_folder(root, file, files)
    if posed := sum(bool(each.get("keypoints")) for each in document["annotations"]):
        root.notes.append(f"{file} has keypoints for {posed} object(s). Only their boxes are read.")
    is_whole = file in root.chosen.train and not root.name_of(file)
    annotations = Annotations(file, {name: number for number, name in names.items()})
    for (key, image), name in zip(images.items(), files, strict=True):
        try:
            size = size_of(folder / name, image.get("width"), image.get("height"))
        except _FAULTS as error:
            raise _malformed(f"{file}, image {key}", error) from None
        annotations.add_image(image["id"], size)
        if is_whole and (split := split_of(str(image.get("split")))):
            root.stated_splits.setdefault((file, split), []).append(folder / name)
        for box in boxes[key]:
            where = f"{file.name}, annotation {box.get('id')} of {name}"
            try:
                x, y, width, height = map(float, box["bbox"])
                if (category := int(box["category_id"])) not in names:
                    raise ValueError(f"no category has the id {category}")
                kind = CROWD if int(box.get("iscrowd") or 0) else PLAIN
                corners = around_turned((x, y, x + width, y + height), _rotation(box))
                annotations.add_box(corners, names[category], kind, where)
            except _FAULTS as error:
                complain(_malformed(where, error))
    _doubt_fractions(root, file, document["annotations"], complain)
    return Split(folder, files, annotations)


def _doubt_fractions(root: DataRoot, file: Path, boxes: list[Any], complain: Complain) -> None:
    with suppress(*_FAULTS):
        if not 0 < max(float(value) for box in boxes for value in box["bbox"]) <= 1:
            return
        cause = f"{file} has no box larger than a pixel: they look like fractions of the image."
        if root.config.on_error == "skip":
            root.notes.append(cause)
        else:
            remedy = "Write each bbox in pixels. data.on_error=skip takes them as they are."
            complain(DataError(cause, remedy))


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


def _rotation(box: dict[str, Any]) -> float:
    attributes = box.get("attributes")
    return float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0.0


def _image_folder(root: DataRoot, file: Path, names: list[str]) -> tuple[Path, list[str]]:
    """Return the folder, and the names under it."""
    top, split = root.path, file.stem.rpartition("_")[2]
    beside = [file.parent] if file.parent != top and root.name_of(file.parent) else []
    own = [*beside, top / split, top / "images" / split, *folders_of_split(root, file)]
    inner = [folder / "images" for folder in own]
    for folder in (*own, *inner, top / "images", file.parent, top):
        if any((folder / name).exists() for name in names[:: len(names) // 100 + 1]):
            return folder, partly_relocated(folder, names, root, file)
    if moved := relocated(names, root, file):
        return top, moved
    remedy = "Put the images under data.root. If this is an export, make it again with its images."
    raise missing(f"images of {file.name}", own[0] / names[0], remedy)


def _malformed(where: str, error: Exception) -> DataError:
    return DataError(
        f"{where}: {f'{error} is missing' if isinstance(error, KeyError) else error}.",
        "An image has an id and a file_name, a category an id and a name, and an annotation an "
        "image_id, a category_id and a bbox of [x, y, width, height].",
    )
