"""Pascal VOC: an XML file for each image."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from unitrain.data.images.annotations import (
    DIFFICULT,
    PLAIN,
    Annotations,
    around_turned,
    class_name,
)
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.sidecars import Sidecar, Sidecars
from unitrain.data.images.formats.xml_encoding import XmlEncodings
from unitrain.data.root import DataRoot
from unitrain.errors import DataError
from unitrain.utils.text import read_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LAYOUT = "Point data.root at the folder that holds the images and an XML file for each."


def voc_files(root: DataRoot) -> Sidecars:
    return Sidecars(root, ".xml", partial(_read, XmlEncodings(root)), _LAYOUT)


def _read(encodings: XmlEncodings, file: Path) -> Sidecar:
    tree = _parsed(file, encodings.of(file))
    name, width, height = (_text(tree, path) for path in ("filename", "size/width", "size/height"))
    return Sidecar(name, width, height, partial(_add_boxes, file, tree))


def _add_boxes(
    file: Path, tree: ElementTree.Element, into: Annotations, complain: Complain
) -> None:
    for number, entry in enumerate(tree.findall("object"), start=1):
        where = f"{file.name}, object {number}"
        try:
            corners = [float(_needed(entry, f"bndbox/{tag}").replace(",", ".")) for tag in _CORNERS]
            degrees = float(_text(entry, "attributes/attribute[name='rotation']/value") or 0)
            kind = DIFFICULT if _text(entry, "difficult").lower() in ("1", "true") else PLAIN
            into.add_box(
                around_turned(corners, degrees), class_name(_needed(entry, "name")), kind, where
            )
        except ValueError as error:
            remedy = f"An object has a <name>, and a <bndbox> with {', '.join(_CORNERS)}."
            complain(DataError(f"{where}: {error}.", remedy))


def _parsed(file: Path, encoding: str | None) -> ElementTree.Element:
    text = read_text(file, encoding).strip()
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
        raise DataError(
            f"{file} is not Pascal VOC's XML: {error}.", "Export it as Pascal VOC."
        ) from None
    return tree


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _needed(element: ElementTree.Element, path: str) -> str:
    if text := _text(element, path):
        return text
    raise ValueError(f"it has no {path}")
