"""Pascal VOC: an XML file for each image, and a list of names for each split."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from unitrain.data.images.annotations import (
    DIFFICULT,
    PLAIN,
    Annotations,
    BoxCollection,
    Split,
    class_name,
)
from unitrain.data.images.decode import IMAGE_SUFFIXES
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.layout import entries_of, files_in, missing, named_for, size_of
from unitrain.data.images.formats.rows import read_rows
from unitrain.data.listing import VAL_NAMES
from unitrain.errors import DataError
from unitrain.utils.text import read_text

logger = logging.getLogger(__name__)

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SUFFIX = re.compile("|".join(rf"\{suffix}$" for suffix in (*IMAGE_SUFFIXES, ".xml")), re.I)
_LAYOUT = "Point data.root at the folder that holds Annotations/, JPEGImages/ and ImageSets/Main/."


def read_voc(
    root: Path, classes: tuple[str, ...] | None, needs_train: bool, complain: Complain
) -> BoxCollection:
    """Without `classes`, they are the names in use, sorted."""
    inside = list(filter(Path.is_dir, entries_of(root)))
    xml_folder = named_for(("annotations",), inside) or root
    folder = named_for(("jpegimages", "images"), inside) or xml_folder
    files = {path.stem: path for path in entries_of(xml_folder) if path.suffix.lower() == ".xml"}
    if not files:
        raise missing("annotations", root / "Annotations" / "*.xml", _LAYOUT)
    images = {_SUFFIX.sub("", name): name for name in files_in(folder)}
    if not images:
        raise missing("images", root / "JPEGImages" / "*.jpg", _LAYOUT)

    def split(listing: Path | None) -> Split:
        annotations, found = Annotations(listing or xml_folder), []
        for stem in _stems(listing) if listing else files:
            try:
                if stem not in files:
                    remedy = f"Restore the file, or take {stem} out of {listing}."
                    raise missing(f"annotations of {stem}", xml_folder / f"{stem}.xml", remedy)
                found.append(_read(files[stem], folder, images, annotations, complain))
            except DataError as error:
                complain(error)
        return Split(folder, found, annotations)

    train_list, val_list = _lists(root / "ImageSets" / "Main", needs_train)
    if not train_list and not val_list and (bare := sorted(images.keys() - files.keys())):
        logger.warning("Ignoring %d image(s) with no XML file, such as %s.", len(bare), bare[0])
    train, val = (
        split(train_list) if train_list or not val_list else None,
        split(val_list) if val_list else None,
    )
    used = {name for each in (train, val) if each for name in each.annotations.names}
    return BoxCollection(train, val, classes or tuple(sorted(used)))


def _lists(folder: Path, needs_train: bool) -> tuple[Path | None, Path | None]:
    lists = entries_of(folder)
    train = named_for(("train", "trainval"), lists, r"{}\.txt")
    # trainval holds val, so only test can validate it.
    val = named_for(("test",) if train and "val" in train.name else VAL_NAMES, lists, r"{}\.txt")
    if lists and train is None and (needs_train or val is None):
        raise missing("training images", folder / "train.txt", "List their names in that file.")
    return train, val


def _stems(listing: Path) -> list[str]:
    paths = (PurePosixPath(text.replace("\\", "/")) for _, text in read_rows(listing))
    stems = list(dict.fromkeys(_SUFFIX.sub("", path.name) for path in paths))
    if not stems:
        raise DataError(f"{listing} lists no images.", "Write an image's name on each line.")
    return stems


def _read(
    file: Path, folder: Path, images: Mapping[str, str], into: Annotations, complain: Complain
) -> str:
    """Add one image with its boxes, and return its name."""
    tree = _parsed(file)
    # Files get renamed and <filename> stays, so the XML file's own name comes first.
    name = images.get(file.stem) or _text(tree, "filename") or f"{file.stem}.jpg"
    try:
        size = size_of(folder / name, _text(tree, "size/width"), _text(tree, "size/height"))
    except (OverflowError, ValueError) as error:
        raise DataError(f"{file}: {error}.", "Give <size> a width and a height.") from None
    into.add_image(file.stem, size)
    for number, entry in enumerate(tree.findall("object"), start=1):
        where = f"{file.name}, object {number}"
        try:
            corners = [float(_needed(entry, f"bndbox/{tag}").replace(",", ".")) for tag in _CORNERS]
            kind = DIFFICULT if _text(entry, "difficult").lower() in ("1", "true") else PLAIN
            into.add_box(corners, class_name(_needed(entry, "name")), kind, where)
        except ValueError as error:
            remedy = f"An object has a <name>, and a <bndbox> with {', '.join(_CORNERS)}."
            complain(DataError(f"{where}: {error}.", remedy))
    return name


def _parsed(file: Path) -> ElementTree.Element:
    text = read_text(file).strip()
    try:
        # Entities can swell without bound, and no annotation needs one.
        if "<!ENTITY" in text:
            raise ElementTree.ParseError("it declares entities")
        tree = ElementTree.fromstring(text)
        for element in tree.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
        if tree.tag != "annotation":
            raise ElementTree.ParseError(f"it holds a <{tree.tag}>, not an <annotation>")
    except ElementTree.ParseError as error:
        raise DataError(f"{file} is not Pascal VOC's XML: {error}.", "Export it again.") from None
    return tree


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _needed(element: ElementTree.Element, path: str) -> str:
    if text := _text(element, path):
        return text
    raise ValueError(f"it has no {path}")
