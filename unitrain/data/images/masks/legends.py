"""The files in which annotation tools name the classes, and say what value each has."""

import re
from pathlib import Path
from typing import NamedTuple

from unitrain.data.images.formats.label_names import find_label_names, read_label_names
from unitrain.data.images.formats.rows import read_rows
from unitrain.data.images.masks.coding import colour_values
from unitrain.data.tables.labels import class_name
from unitrain.data.tables.records import read_records
from unitrain.errors import DataError

_FILE_NAMES = (
    "labelmap.txt",
    "label_colors.txt",
    "class_dict.csv",
    "class_name.txt",
    "class_names.txt",
)
_ROBOFLOW = "_classes.csv"
_RGB = r"(?P<r>\d+)[,\s]+(?P<g>\d+)[,\s]+(?P<b>\d+)"
# CVAT's labelmap.txt, and CamVid's label_colors.txt.
_LINES = (rf"(?P<name>[^:]+):{_RGB}(:.*)?", rf"{_RGB}\s+(?P<name>.+)")
_NAME_COLUMNS = ("class", "name", "class_name", "class_names", "label")
_VALUE_COLUMNS = (("pixel_value",), ("r", "g", "b"), ("red", "green", "blue"), ("value",), ("id",))
_TABLES = (".csv", ".tsv")
_TOTALS = ("total", "totals", "sum", "合计", "总计")
_NO_CLASSES = ("__ignore__", "_ignore_")


class Legend(NamedTuple):
    source: str
    names: tuple[str, ...]
    values: tuple[int, ...] | None = None
    """None if it has names alone."""


def legend_files(folder: Path) -> list[Path]:
    """Roboflow has one in the folder of each split."""
    file = find_label_names(folder, *_FILE_NAMES, _ROBOFLOW)
    return [file] if file else sorted(folder.glob(f"*/{_ROBOFLOW}"))


def read_legend(path: Path) -> Legend:
    try:
        entries = _table(path) if path.suffix.lower() in _TABLES else _coloured_lines(path)
    except ValueError as error:
        raise DataError(
            f"{path} does not give a value for each class: {error}.",
            "Repair it, or name the classes with data.mask_values= and data.mask_names=.",
        ) from None
    if entries:
        names, values = zip(*entries, strict=True)
        return Legend(path.name, tuple(map(class_name, names)), values)
    return Legend(path.name, tuple(x for x in read_label_names(path) if x not in _NO_CLASSES))


def _table(path: Path) -> list[tuple[str, int]]:
    faults: list[DataError] = []
    known = [*_NAME_COLUMNS, *(key for keys in _VALUE_COLUMNS for key in keys)]
    rows = [record.fields for record in read_records(path, faults.append, known)]
    if faults:
        raise faults[0]
    columns = rows[0].keys() if rows else set[str]()
    name = next((key for key in _NAME_COLUMNS if key in columns), None)
    keys = next((keys for keys in _VALUE_COLUMNS if columns >= set(keys)), None)
    if name is None or keys is None:
        raise ValueError("its columns are neither `Pixel Value, Class` nor `name, r, g, b`")
    if not all(row[name].strip() for row in rows):
        raise ValueError("a class has no name")
    if (last := rows[-1][name].strip()).lower() in _TOTALS:
        raise ValueError(f"its last row, {last}, looks like a spreadsheet's sum")
    return [(row[name], _value([row[key] for key in keys])) for row in rows]


def _coloured_lines(path: Path) -> list[tuple[str, int]]:
    rows = list(read_rows(path))
    for pattern in _LINES:
        matches = {number: re.fullmatch(pattern, text) for number, text in rows}
        if any(matches.values()):
            if wrong := [number for number, match in matches.items() if not match]:
                raise ValueError(f"line {wrong[0]} is not like the others")
            return [(m["name"], _value(m.group(*"rgb"))) for m in matches.values() if m]
    if path.name in _FILE_NAMES and rows and all(text.count(":") > 1 for _, text in rows):
        raise ValueError("its lines are not like `cat:128,0,0::`")
    return []


def _value(cells: list[str] | tuple[str, ...]) -> int:
    numbers = [int(class_name(cell)) for cell in cells]
    if not all(0 <= number <= (0xFFFF if len(numbers) == 1 else 255) for number in numbers):
        raise ValueError(f"{', '.join(cells)} is out of range")
    return numbers[0] if len(numbers) == 1 else int(colour_values(numbers))
