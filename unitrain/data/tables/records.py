"""The records of a CSV, TSV, JSON or JSON Lines file, each with its line."""

import functools
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unitrain.data.tables.delimited import BadRow, read_rows
from unitrain.errors import DataError
from unitrain.utils.text import read_text, stream_text

Complain = Callable[[DataError], None]
"""Takes each bad record. If it returns, that record is left out."""

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", *_JSON_LINES_SUFFIXES)
_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".parquet", ".arrow", ".gz", ".zst")
_CORRECT_IT = "Correct it, or set data.on_error=skip to go on without it."
_SPACE = re.compile(r"\s*")
_NEXT_RECORD = re.compile(r"^[{\[]", re.MULTILINE)
_DECODER = json.JSONDecoder()


class RecordError(DataError):
    """A record that cannot be used."""

    def __init__(self, path: Path, line: int, reason: str, remedy: str = _CORRECT_IT) -> None:
        super().__init__(f"{path}, line {line}: {reason.rstrip('.')}.", remedy)
        self.args = (path, line, reason, remedy)  # pickle calls the constructor with these
        self.line, self.reason = line, reason.rstrip(".")


@dataclass(frozen=True, slots=True)
class Record:
    path: Path
    line: int
    fields: dict[str, Any]
    """By their `column_key`."""

    @property
    def name(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, reason: str) -> RecordError:
        return RecordError(self.path, self.line, reason)

    def text(self, value: Any, what: str) -> str:
        """Return a value of this record as text. A missing one is empty."""
        if isinstance(value, list | dict | bool):
            raise self.error(f"{what} is {json.dumps(value)[:40]}, which is not text")
        # pandas writes an empty cell as NaN.
        text = "" if value is None or value != value else str(value)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise self.error(f"{what} has half a character, {text[error.start]!a}") from None
        return text


class ColumnKey(str):
    """A column's name, with case and spacing evened out."""

    spelling: str
    """As the file has it."""


@functools.lru_cache(4096)
def column_key(name: str) -> str:
    key = ColumnKey(re.sub(r"[\s_-]+", "_", name.strip().casefold()))
    key.spelling = name.strip()
    return key


def require_text_file(path: Path) -> None:
    if path.suffix.lower() in _BINARY_SUFFIXES:
        raise DataError(
            f"{path} is not a text file.", "Unpack it, or save it as CSV or JSON Lines in UTF-8."
        )


def read_records(
    path: Path, complain: Complain, names: Collection[str], numbers: Collection[str] = ()
) -> list[Record]:
    """Read a file whole.

    Args:
        path: The file. JSON and JSON Lines are told by their content.
        complain: Takes each line that cannot be read.
        names: The keys of columns that the caller knows, by which a header is recognised.
        numbers: The columns that the user has named. If they are numbers, there may be no header.
    """
    require_text_file(path)
    text = read_text(path)
    is_json = path.suffix.lower() in (".json", *_JSON_LINES_SUFFIXES)
    if is_json or re.match(r'\s*(\[\s*)?\{\s*"', text):
        found = (
            _as_record(path, *each, complain) for each in _json_values(path, text, names, complain)
        )
        return [record for record in found if record]
    records = []
    for line, row in read_rows(path, text, column_key, names, numbers):
        if isinstance(row, BadRow):
            complain(RecordError(path, line, row.reason))
        else:
            records.append(Record(path, line, row))
    return records


def stream_records(
    path: Path, complain: Complain, names: Collection[str], numbers: Collection[str] = ()
) -> Iterator[Record]:
    """The same, but JSON Lines are read line by line, so they may be larger than memory."""
    if path.suffix.lower() not in _JSON_LINES_SUFFIXES:
        yield from read_records(path, complain, names, numbers)
        return
    for line, text in enumerate(stream_text(path), 1):
        if line == 1 and text.lstrip().startswith("["):
            yield from read_records(path, complain, names, numbers)
            return
        try:
            record = _as_record(path, line, json.loads(text), complain) if text.strip() else None
        except (ValueError, RecursionError) as error:
            complain(RecordError(path, line, _not_json(error)))
            continue
        if record:
            yield record


def _as_record(path: Path, line: int, value: Any, complain: Complain) -> Record | None:
    if isinstance(value, str):
        value = {"text": value}
    if isinstance(value, list) and value and all(_is_message(each) for each in value):
        value = {"messages": value}
    if not isinstance(value, dict):
        complain(RecordError(path, line, f"{json.dumps(value)[:40]} is not an object with keys"))
        return None
    fields = {column_key(key): item for key, item in value.items()}
    if len(fields) < len(value):
        complain(RecordError(path, line, "two keys differ only in case or spacing"))
        return None
    return Record(path, line, fields)


def _not_json(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"this JSON is past Python's limits: {error}"
    before, after = (
        error.doc[max(0, error.pos - 20) : error.pos].lstrip(),
        error.doc[error.pos : error.pos + 20],
    )
    return (
        f"this is not valid JSON: {error.msg.removesuffix(' at')} between {before!r} and {after!r}"
    )


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or {"from", "value"} <= value.keys())


def _json_values(
    path: Path, text: str, names: Collection[str], complain: Complain
) -> Iterator[tuple[int, Any]]:
    """Yield the line and the value of each record: of an array, or one after the other."""
    position, line, counted = _skip(text, 0), 1, 0
    # If the second line opens a record too, an error in the first is not one of the whole file.
    is_lines = re.match(r"\s*[{\[][^\n]*[^\s,\[{]\s*\n[{\[]", text) is not None
    while position < len(text):
        try:
            value, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            if position == _skip(text, 0) and not is_lines and text[position] in "[{":
                where = getattr(error, "lineno", 1)
                raise RecordError(path, where, _not_json(error), "Correct the file.") from None
            line, counted = line + text.count("\n", counted, position), position
            complain(RecordError(path, line, _not_json(error)))
            following = _NEXT_RECORD.search(text, position + 1)
            position = following.start() if following else len(text)
            continue
        for start, record in _records_in(text, position, value, names):
            line, counted = line + text.count("\n", counted, start), start
            yield line, record
        position = _skip(text, end, ",")


def _records_in(
    text: str, start: int, value: Any, names: Collection[str]
) -> Iterator[tuple[int, Any]]:
    """A value is one record, an array of them, or a wrapper such as `{"data": [...]}`."""
    if isinstance(value, list) and not (value and all(map(_is_message, value))):
        yield from _members(text, start)
        return
    if isinstance(value, dict) and not any(
        column_key(key) in names and not _is_table(item) for key, item in value.items()
    ):
        tables = [(place, item) for place, item in _members(text, start) if _is_table(item)]
        if len(tables) == 1:
            yield from _members(text, tables[0][0])
            return
    yield start, value


def _is_table(value: Any) -> bool:
    is_list = isinstance(value, list) and bool(value)
    return is_list and isinstance(value[0], dict) and not _is_message(value[0])


def _members(text: str, start: int) -> Iterator[tuple[int, Any]]:
    """Where each value of a valid array or object starts, which `json` does not tell."""
    position = _skip(text, start + 1)
    while text[position] not in "]}":
        if text[start] == "{":
            position = _skip(text, _DECODER.raw_decode(text, position)[1], ":")
        value, end = _DECODER.raw_decode(text, position)
        yield position, value
        position = _skip(text, end, ",")


def _skip(text: str, position: int, separator: str | None = None) -> int:
    """Pass spaces, and one separator among them."""
    spaces = _SPACE.match(text, position)
    assert spaces
    position = spaces.end()
    return _skip(text, position + 1) if text[position : position + 1] == separator else position
