"""YOLO text: a file for each image, with a class and a box in fractions on each line."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from unitrain.data.images.annotations import (
    PLAIN,
    Annotations,
    BoxCollection,
    Split,
    joined_splits,
)
from unitrain.data.images.class_map import MAX_CLASSES
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.label_names import find_label_names, read_label_names
from unitrain.data.images.formats.layout import entries_of, missing
from unitrain.data.images.formats.rows import GAP, read_rows
from unitrain.data.images.formats.yolo_layout import LAYOUT, Description, YoloLayout
from unitrain.data.root import YAML_SUFFIXES, DataRoot
from unitrain.errors import DataError

_LINE = "Write a class's number, then centre x, centre y, width and height as fractions of 1."
_FORMS = {
    "keypoints": "have keypoints. Only their boxes are read.",
    "polygon": "are read as polygons or oriented boxes, each as the upright box around it. "
    "If they are boxes with keypoints, put kpt_shape in a YAML file in the root.",
}


def read_yolo(root: DataRoot, needs_train: bool, complain: Complain) -> BoxCollection:
    layout = YoloLayout(root)
    chosen = layout.choose(complain)
    if not chosen.train and (needs_train or not chosen.val):
        raise missing("training images", root.path / "images" / "train", LAYOUT)
    sources = {path: layout.images(path, complain) for path in (*chosen.train, *chosen.val)}
    labels = {
        path: [layout.label_file(folder / name) for name in images]
        for path, (folder, images) in sources.items()
    }
    every = [file for files in labels.values() for file in files]
    root.use(every)
    names, forms = _names(root, layout, every), Counter[str]()
    is_posed = layout.description is not None and "kpt_shape" in layout.description.fields

    def read(path: Path) -> Split:
        annotations = _read(root, labels[path], names, is_posed, forms, complain)
        return Split(*sources[path], annotations)

    train, val = (joined_splits(list(map(read, paths))) for paths in chosen)
    root.notes += [f"{forms[key]} line(s) {text}" for key, text in _FORMS.items() if forms[key]]
    _explain_other_labels(root, layout, every)
    used = (int(x) for each in (train, val) if each and not names for x in each.annotations.names)
    classes = names or tuple(map(str, range(max(used, default=-1) + 1)))
    return BoxCollection(train, val, classes, named=bool(names), numbered=True)


def _names(root: DataRoot, layout: YoloLayout, label_files: list[Path]) -> tuple[str, ...]:
    file, described = root.config.label_names, layout.description
    if file and file.suffix.lower() in YAML_SUFFIXES:
        if not (names := Description.read(file).names()):
            raise DataError(f"{file} has no key `names`.", "List the classes under it.")
        return names
    if described and not file:
        if isinstance(stated := described.fields.get("names"), str) and "." in stated:
            file = described.resolve(stated, root.path)
        elif names := described.names():
            return names
    places = (root.path, root.path / "labels", *layout.label_folders())
    usual = [] if file else [x for each in places if (x := find_label_names(each, "classes.txt"))]
    if not (file := file or next(iter(usual), None)):
        if not root.classes:
            root.notes.append("The classes go by their numbers. data.label_names=FILE names them.")
        return ()

    def needed() -> int:
        rows = (text for each in label_files if each.exists() for _, text in read_rows(each))
        return max((int(x[0]) + 1 for text in rows if (x := re.match(r"\d{1,9}", text))), default=0)

    root.use(place / file.name for place in (file.parent, *places))
    names = read_label_names(file, needed, root.classes)
    for other in (x for x in dict.fromkeys(usual) if x != file and x.name == file.name):
        for label, name in enumerate(read_label_names(other, needed, root.classes)):
            if name in names and names[label : label + 1] != (name,):
                raise DataError(
                    f"{name!r} is class {names.index(name)} in {file}, but {label} in {other}.",
                    "Renumber the labels of one folder. If they agree already, name the right "
                    "file with data.label_names=.",
                )
    return names


def _explain_other_labels(root: DataRoot, layout: YoloLayout, used: list[Path]) -> None:
    root.use([root.path / "notes.json"])  # Label Studio's copy of the class names.
    folders = {file.parent for file in used} - {root.path}
    stems = layout.image_stems()
    strays = (x for x in entries_of(*folders) if x.suffix == ".txt" and x.stem not in stems)
    root.leave_out(strays, "they have no image")


def _read(
    root: DataRoot,
    files: list[Path],
    names: Sequence[str],
    is_posed: bool,
    forms: Counter[str],
    complain: Complain,
) -> Annotations:
    annotations = Annotations(files[0].parent)
    bare = {file for file in files if not file.exists()}
    if bare == set(files):
        raise missing("labels", files[0], LAYOUT)
    if bare:
        root.notes.append(f"{len(bare)} image(s) are background, having no file like {min(bare)}.")
    for file in files:
        annotations.add_image(int(file.stem) if file.stem.isdecimal() else file.stem)
        for line, text in () if file in bare else read_rows(file):
            where = f"{file}, line {line}"
            try:
                label, values = _entry(text, len(names))
                forms[form := _form(values, is_posed)] += 1
                name = names[label] if names else str(label)
                annotations.add_box(_corners(values, form), name, PLAIN, where)
            except ValueError as error:
                complain(DataError(f"{where}: in {text[:80]!r}, {error}.", _LINE))
    return annotations


def _entry(text: str, classes: int) -> tuple[int, list[float]]:
    if "." not in text and len(re.split(r"[\s;]+", text)) >= 5:
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)  # A decimal comma.
    try:
        label, *values = map(float, re.split(f"{GAP}+", text))
    except ValueError:
        raise ValueError("not everything is a number") from None
    if not label.is_integer() or not 0 <= label < (classes or MAX_CLASSES):
        raise ValueError(f"the class is not one of 0 to {(classes or MAX_CLASSES) - 1}")
    return int(label), values


def _form(values: list[float], is_posed: bool) -> str:
    if len(values) == 4:
        return "box"
    # A keypoint may have a third number, 0, 1 or 2, for how visible it is.
    flags = set(values[6::3])
    has_flags = len(values) % 3 == 1 and flags <= {0, 1, 2} and (2 in flags or len(values) % 2)
    if len(values) > 5 and (is_posed or has_flags):
        return "keypoints"
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"there are {len(values)} numbers after the class")
    return "polygon"


def _corners(values: list[float], form: str) -> list[float]:
    if max(values := values if form == "polygon" else values[:4]) > 2:
        raise ValueError("the box seems to be in pixels")
    if form == "polygon":
        xs, ys = values[::2], values[1::2]
        return [min(xs), min(ys), max(xs), max(ys)]
    x, y, width, height = values
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
