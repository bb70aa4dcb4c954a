"""The file that names the classes: a name on each line, with or without its label."""

import logging
import re
import unicodedata
from collections.abc import Callable, Collection
from itertools import dropwhile
from pathlib import Path

from unitrain.data.images.decode import IMAGE_SUFFIXES
from unitrain.data.images.formats.rows import GAP, read_rows
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

_FILE_NAMES = (
    *("label_list.txt", "labels.txt", "classes.txt", "label.txt", "class_names.txt"),
    *("classnames.txt", "synsets.txt", "obj.names", "_darknet.labels"),
)
_HEADER = re.compile(rf"(class|classes|labels?|category|names?|id|类别|标签|名称|_|{GAP})+")
_LABEL_FIRST = re.compile(rf"(?P<label>\d{{1,18}})(?:\.0+)?(?:{GAP}|[:：])+(?P<name>.+)")
_LABEL_LAST = re.compile(rf"(?P<name>.+?)(?:{GAP}|[:：])+(?P<label>\d{{1,18}})")

_Row = tuple[int, str]


def find_label_names(root: Path, *preferred: str) -> Path | None:
    return next(filter(Path.is_file, (root / name for name in (*preferred, *_FILE_NAMES))), None)


def read_label_names(
    path: Path, needed: Callable[[], int] = int, known: Collection[str] = ()
) -> tuple[str, ...]:
    """Return the names in the order of their labels.

    A first line like `name` is a class if it is `known`, or the labels need every line.
    """
    rows = list(read_rows(path))
    if not rows or any(suffix in rows[-1][1].lower() for suffix in IMAGE_SUFFIXES):
        raise DataError(
            f"{path} does not hold class names.",
            "Write a name on each line, or point data.label_names at the file that does.",
        )
    names = (
        _label_first(path, rows) or _label_last(rows) or _in_line_order(path, rows, needed, known)
    )
    # Classes are matched by name, so names that look alike have to be alike.
    return tuple(unicodedata.normalize("NFC", " ".join(name.split())) for name in names)


def _label_first(path: Path, rows: list[_Row]) -> list[str] | None:
    """Lines like `0 daisy`, in any order, perhaps under a header."""
    entries = {line: entry for line, text in rows if (entry := _LABEL_FIRST.fullmatch(text))}
    labels = [int(entry["label"]) for entry in entries.values()]
    from_one = sorted(labels) == list(range(1, len(labels) + 1)) and 2 * len(labels) > len(rows)
    rests = [entry["name"] for entry in entries.values()]
    if (0 not in labels and not from_one) or (len(rests) > 1 and len(set(rests)) == 1):
        return None  # Plain names that begin with a number, such as `10 euro`.
    names: dict[int, str] = {}
    for line, text in dropwhile(lambda row: row[0] not in entries, rows):
        label = int(entries[line]["label"]) if line in entries else None
        if label is None or label in names or label >= len(labels):
            raise DataError(
                f"{path.name}, line {line}: {text[:200]!r} does not fit the numbering.",
                "Begin each line with its label, counting from 0 with no gaps or repeats.",
            )
        names[label] = entries[line]["name"]
    return [names[label] for label in range(len(names))]


def _label_last(rows: list[_Row]) -> list[str] | None:
    """Lines like `daisy 0`, perhaps under a header. `grade 0`, `grade 1` are whole names."""
    entries = [entry for _, text in rows if (entry := _LABEL_LAST.fullmatch(text))]
    names = {int(entry["label"]): entry["name"] for entry in entries}
    below_header = all(_LABEL_LAST.fullmatch(text) for _, text in rows[1:])
    if below_header and sorted(names) == list(range(len(entries))) and len({*names.values()}) > 1:
        return [names[label] for label in range(len(names))]
    return None


def _in_line_order(
    path: Path, rows: list[_Row], needed: Callable[[], int], known: Collection[str]
) -> list[str]:
    line, first = rows[0]
    if _HEADER.fullmatch(first.lower()) and first not in known and needed() < len(rows):
        logger.warning("%s, line %d: taking %r for a header, not a class.", path.name, line, first)
        rows = rows[1:]
    return [text for _, text in rows]
