"""From a table's cells to the labels of each row."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from unitrain.data.config import DataConfig
from unitrain.data.tables.labels import class_name, is_missing
from unitrain.data.tables.records import ColumnKey, Record
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "是"), True),
    **dict.fromkeys(("0", "-1", "", "false", "no", "n", "否"), False),
}
_VECTOR = re.compile(r"\[?[01](\.0*)?([, ]\s*[01](\.0*)?)+\]?")
# Lists as JSON, Python and NumPy print them, and Label Studio's {"choices": [...]}.
_LIST = re.compile(r'(?:\{"choices":\s*)?\[(.*)\]\}?', re.DOTALL)
_ITEM = re.compile(r"""("(?:[^"\\]|\\.)*")|'([^']*)'|([^,\s][^,]*)""")
_SEPARATORS = ("|", ";", "；", "、")
_COMMAS = (",", "，")
_NO_LABEL = "Unlabeled"
"""Roboflow's column for images with no label."""
_PLURALS = ("labels", "tags", "classes", "categories")


class LabelReader(NamedTuple):
    read: Callable[[Record], list[str]]
    """Returns a row's class names, or raises a `RecordError`."""
    classes: tuple[str, ...] | None
    """In the table's own order, if it has one."""


def cell_of(record: Record, key: str) -> str:
    """A missing value is empty, and a list is as JSON writes it."""
    value = record.fields.get(key)
    is_json = isinstance(value, list | dict | bool)
    text = json.dumps(value, ensure_ascii=False) if is_json else record.text(value, key)
    return "" if is_missing(text) else text.strip() if "," in text else class_name(text)


def label_reader(
    records: Sequence[Record], columns: Sequence[str], config: DataConfig, known: Collection[str]
) -> LabelReader:
    """All rows together decide how a cell is read. `known` are a trained model's classes."""
    cells = Counter(cell_of(record, key) for record in records for key in columns)
    if len(columns) > 1 and 2 * sum(n for x, n in cells.items() if x and x.lower() in FLAGS) > (
        cells.total() - cells[""]
    ):
        return _flag_columns(records[0], columns, cells)
    if len(columns) == 1 and not config.label_separator and (reader := _vectors(columns[0], cells)):
        return reader
    separator = _separator(records[0], columns[0], cells, config, known)

    def read(record: Record) -> list[str]:
        parts = (part for key in columns for part in _parts(cell_of(record, key), separator))
        return list(dict.fromkeys(map(class_name, parts)))

    return LabelReader(read, None)


def _flag_columns(first: Record, columns: Sequence[str], cells: Counter[str]) -> LabelReader:
    # The keys of the record, unlike those of a setting, have the header's own spelling.
    keys = [key for key in first.fields if key in columns]
    keys += [key for key in columns if key not in keys]
    names = [key.spelling for key in keys if isinstance(key, ColumnKey)]
    if len(names) < len(keys):
        raise DataError(f"{first.path} has two columns of the same name.", "Rename one.")
    # Beside 0, CheXpert and others write -1 for "uncertain", and nothing for "not mentioned".
    marks = {cell.lower() for cell in cells}
    said = marks & {"0", "false", "no", "n", "否"}
    absent = said or marks & {"-1"} or {""}

    def read(record: Record) -> list[str]:
        flags = [cell_of(record, key).lower() for key in keys]
        for name, flag in zip(names, flags, strict=True):
            if not FLAGS.get(flag) and flag not in absent:
                raise record.error(
                    f"{name} is {flag or 'empty'}, and not 1 or {min(absent) or 'empty'}"
                )
        return [x for x, flag in zip(names, flags, strict=True) if FLAGS[flag] and x != _NO_LABEL]

    return LabelReader(read, tuple(name for name in names if name != _NO_LABEL))


def _vectors(column: str, cells: Counter[str]) -> LabelReader | None:
    """PaddleClas and PaddleX write 0,1,0,1 in one cell."""

    def flags(cell: str) -> list[str]:
        return re.findall(r"(?<!\.)[01]", cell) if _VECTOR.fullmatch(cell) else []

    length, count = Counter(len(flags(cell)) for cell in cells.elements()).most_common(1)[0]
    if not length or 2 * count <= cells.total():
        return None
    # Two classes that are listed by number look alike, but never as 0,0 or 1,1 or 1,0.
    if length == 2 and {"0", "1"} & cells.keys():
        return None

    def read(record: Record) -> list[str]:
        if len(found := flags(cell := cell_of(record, column))) != length:
            raise record.error(f"{column} is {cell[:40]!r}, and elsewhere {length} times 0 or 1")
        return [str(index) for index, flag in enumerate(found) if flag == "1"]

    return LabelReader(read, tuple(map(str, range(length))))


def _parts(cell: str, separator: str | None) -> list[str]:
    """`separator` is a pattern."""
    if listed := _LIST.fullmatch(cell):
        is_bare = "," not in cell and not re.search("['\"]", cell)
        items = (_unquoted(*item) for item in _ITEM.findall(listed[1]))
        parts = listed[1].split() if is_bare else list(items)
    else:
        parts = re.split(separator, cell) if separator else [cell]
    return [part.strip() for part in parts if part.strip()]


def _unquoted(double: str, single: str, bare: str) -> str:
    try:
        return str(json.loads(double)) if double else single or bare
    except ValueError:
        return double[1:-1]


def _separator(
    first: Record, column: str, cells: Counter[str], config: DataConfig, known: Collection[str]
) -> str | None:
    if given := config.label_separator:
        return _pattern(given)
    names = [cell for cell in cells if cell and not _LIST.fullmatch(cell)]
    if config.multi_label is False or set(names) <= set(known):
        return None
    marks = [mark for mark in _SEPARATORS if any(mark in name for name in names)]
    # These may also be part of a name, as in "tench, Tinca tinca" and "sea lion".
    for mark in (*_COMMAS, " "):
        if (mark != " " or not marks) and _separates(mark, names, first, column, config, known):
            marks.append(mark)
    if marks:
        logger.info("Labels are separated by %s.", " or ".join(map(repr, marks)))
    return "|".join(map(_pattern, marks)) or None


def _pattern(mark: str) -> str:
    return {" ": r"\s", "space": r"\s", "comma": "[,，]"}.get(mark) or re.escape(mark)


def _separates(
    mark: str,
    names: Collection[str],
    first: Record,
    column: str,
    config: DataConfig,
    known: Collection[str],
) -> bool:
    """Labels come again in other company, and the words of a name seldom all do."""
    split = {name: set(_parts(name, _pattern(mark))) for name in names}
    counts = Counter(part for parts in split.values() for part in parts)
    if not (several := {name: parts for name, parts in split.items() if len(parts) > 1}):
        return False
    shared = [[counts[part] > 1 for part in parts] for parts in several.values()]
    is_announced = mark != " " or column in _PLURALS
    if (
        all(map(str.isdecimal, counts))
        or counts.keys() <= set(known)
        or (config.multi_label and (mark != " " or any(map(any, shared))))
        or (is_announced and 2 * sum(map(all, shared)) >= len(shared))
    ):
        return True
    is_made_of_others = any(parts <= set(names) for parts in several.values())
    if is_made_of_others or 2 * sum(map(any, shared)) >= len(shared):
        raise DataError(
            f"In {first.path}, {next(iter(several))!r} could be one class, or several labels.",
            "Set data.multi_label=false for one, or "
            f"data.label_separator={'space' if mark == ' ' else 'comma'} for several.",
        )
    return False
