"""The files in which annotation tools name the classes, and say what value each has."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from unitrain.data.images.formats.label_names import find_label_names, read_label_names
from unitrain.data.images.formats.rows import read_rows
from unitrain.data.images.masks.coding import colour_values
from unitrain.errors import DataError
from unitrain.utils.text import read_text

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
_NAME_COLUMNS = ("class", "name", "class name", "class_name", "class_names", "label")
_VALUE_COLUMNS = (("pixel value",), ("r", "g", "b"), ("red", "green", "blue"), ("value",), ("id",))
_NO_CLASSES = ("__ignore__", "_ignore_")


class Legend(NamedTuple):
    source: str
    names: tuple[str, ...]
    values: tuple[int, ...] | None = None
    """None if it has names alone."""


def legend_files(folder: Path) -> list[Path]:
    """Roboflow has one in the folder of each split."""
    found = [*(folder / name for name in (*_FILE_NAMES, _ROBOFLOW)), find_label_names(folder)]
    files = [file for file in found if file and file.is_file()]
    return files[:1] or sorted(folder.glob(f"*/{_ROBOFLOW}"))


def read_legend(path: Path) -> Legend:
    try:
        entries = _table(path) if path.suffix.lower() == ".csv" else _coloured_lines(path)
    except (csv.Error, IndexError, ValueError) as error:
        raise DataError(
            f"{path} does not give a value for each class: {error}.",
            "Repair it, or name the classes with data.mask_values= and data.mask_names=.",
        ) from None
    if entries:
        names, values = zip(*entries, strict=True)
        return Legend(path.name, names, values)
    return Legend(path.name, tuple(x for x in read_label_names(path) if x not in _NO_CLASSES))


def _table(path: Path) -> list[tuple[str, int]]:
    lines = [line for line in read_text(path).splitlines() if line.strip(" ,;\t")]
    header, *rows = csv.reader(
        lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True
    )
    columns = {cell.strip().lower(): place for place, cell in enumerate(header)}
    name = next((columns[key] for key in _NAME_COLUMNS if key in columns), None)
    keys = next((keys for keys in _VALUE_COLUMNS if columns.keys() >= set(keys)), None)
    if name is None or keys is None:
        raise ValueError("its header is neither `Pixel Value, Class` nor `name, r, g, b`")
    return [(row[name].strip(), _value([row[columns[key]] for key in keys])) for row in rows]


def _coloured_lines(path: Path) -> list[tuple[str, int]]:
    rows = list(read_rows(path))
    for pattern in _LINES:
        matches = {number: re.fullmatch(pattern, text) for number, text in rows}
        if any(matches.values()):
            if wrong := [number for number, match in matches.items() if not match]:
                raise ValueError(f"line {wrong[0]} is not like the others")
            return [(m["name"].strip(), _value(m.group(*"rgb"))) for m in matches.values() if m]
    return []


def _value(cells: list[str] | tuple[str, ...]) -> int:
    numbers = [int(cell) for cell in cells]
    if not all(0 <= number <= (0xFFFF if len(numbers) == 1 else 255) for number in numbers):
        raise ValueError(f"{', '.join(cells)} is out of range")
    return numbers[0] if len(numbers) == 1 else int(colour_values(numbers))
