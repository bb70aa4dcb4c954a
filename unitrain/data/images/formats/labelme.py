"""labelme's own files: a JSON file of shapes for each image."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

from unitrain.data.images.annotations import PLACEHOLDERS, PLAIN, Annotations, class_name
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.sidecars import Sidecar, Sidecars
from unitrain.data.root import DataRoot
from unitrain.errors import DataError
from unitrain.utils.text import read_text

_LAYOUT = "Point data.root at the folder that holds the images and labelme's JSON file for each."
_WITH_AREA = ("rectangle", "polygon", "circle", "mask", "oriented_rectangle", "rotation")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_SHAPE = "A shape has a label, one of labelme's types, and points that are pairs of numbers."


def labelme_files(root: DataRoot) -> Sidecars:
    return Sidecars(root, ".json", _read, _LAYOUT)


def _read(file: Path) -> Sidecar | None:
    try:
        document = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON: {error}.", "Save it again.") from None
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        return None
    size = document.get("imageWidth"), document.get("imageHeight")
    name = str(document.get("imagePath") or "")
    return Sidecar(name, *size, partial(_add_boxes, file, document["shapes"]))


def _add_boxes(file: Path, shapes: list[Any], into: Annotations, complain: Complain) -> None:
    """Shapes of one label and group are the parts of one object."""
    objects: dict[tuple[str, str], tuple[str, list[tuple[float, float]]]] = {}
    for number, shape in enumerate(shapes, start=1):
        where = f"{file.name}, shape {number}"
        try:
            name = class_name(shape["label"])
            kind = (shape.get("shape_type") or "polygon").strip().lower()
            if kind not in (*_WITH_AREA, *_WITHOUT_AREA):
                raise ValueError(f"its shape_type is {kind!r}")
            points = _extremes(kind, shape["points"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            complain(DataError(f"{where}: {fault}.", _SHAPE))
            continue
        if kind in _WITHOUT_AREA or name in PLACEHOLDERS:
            remedy = "Points, lines and ignored regions are left out."
            into.flaws.append(DataError(f"{where}: the {kind} of {name} gives no box.", remedy))
            continue
        alone = shape.get("group_id") is None or kind == "rectangle"
        key = name, where if alone else str(shape["group_id"])
        objects.setdefault(key, (where, []))[1].extend(points)
    for (name, _), (where, points) in objects.items():
        xs, ys = zip(*points, strict=True)
        into.add_box((min(xs), min(ys), max(xs), max(ys)), name, PLAIN, where)


def _extremes(kind: str, stated: Any) -> list[tuple[float, float]]:
    points = [(float(x), float(y)) for x, y in stated]
    if not points or not all(math.isfinite(x + y) for x, y in points):
        raise ValueError(f"its points are {points}")
    if kind != "circle":
        return points
    (x, y), rim = points
    radius = math.dist((x, y), rim)
    return [(x - radius, y - radius), (x + radius, y + radius)]
