"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from unitrain.errors import DataError

logger = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 20


@dataclass(frozen=True)
class BadRow:
    reason: str


_Row = tuple[int, list[str] | BadRow]


def read_rows(
    path: Path,
    text: str,
    key_of: Callable[[str], str],
    names: Collection[str],
    numbers: Collection[str],
) -> Iterator[tuple[int, dict[str, str] | BadRow]]:
    """Yield each row's first line, and its cells by their column's key. See `read_records`."""
    lines = io.StringIO(text).readlines()
    by_number = bool(numbers) and all(name.isdecimal() for name in numbers)
    known = set(names) - set(numbers) if by_number else set(names)
    first, delimiter = _find_header(lines, path.suffix.lower(), lambda cell: key_of(cell) in known)
    if above := [line for line in lines[:first] if line.strip(f"{_DELIMITERS} \n")]:
        logger.info("%s: the header is on line %d, below %r.", path, first + 1, above[0].strip())
    rows = _split(lines[first:], delimiter, first)
    if not rows:
        return
    line, header = rows[0]
    if isinstance(header, BadRow):
        raise DataError(f"{path}, line {line}: {header.reason}.", "Correct the header.")
    keys = list(map(key_of, header))
    # pandas names columns by number, from 0.
    is_numbered = [key for key in keys if key] == list(map(str, range(sum(map(bool, keys)))))
    if by_number and not is_numbered and not known & set(keys):
        keys = [str(number + 1) for number in range(len(keys))]
    else:
        rows = rows[1:]
        # A spreadsheet adds empty columns on the right.
        while not keys[-1]:
            keys.pop()
    if twice := next((key for key in keys if key in names and keys.count(key) > 1), None):
        raise DataError(f"{path}, line {line}: two columns are named {twice}.", "Rename one.")
    # Any other name that comes twice keeps its column, under a key that no setting can name.
    keys = [f"{key} {n + 1}" if key and key in keys[:n] else key for n, key in enumerate(keys)]
    for line, cells in rows:
        if isinstance(cells, BadRow):
            yield line, cells
        elif cells == header and keys[0] == key_of(header[0]):
            logger.warning("%s, line %d repeats the header, and is left out.", path, line)
        elif len(cells) < len(keys) or any(cell.strip() for cell in cells[len(keys) :]):
            hint = f" A text with {delimiter!r} or a line break in it needs double quotes"
            yield line, BadRow(f"there are {len(cells)} cell(s) for {len(keys)} column(s).{hint}")
        else:
            yield line, dict(zip(keys, cells, strict=False))


def _find_header(lines: list[str], suffix: str, is_known: Callable[[str], bool]) -> tuple[int, str]:
    """Return the header's index and the delimiter. Titles and comments may stand above it."""
    filled = (index for index, line in enumerate(lines) if line.strip(f"{_DELIMITERS} \n"))
    indices = list(itertools.islice(filled, _HEADER_WITHIN))
    if indices and (stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[indices[0]])):
        return indices[0] + 1, stated[1]
    delimiters = _DELIMITERS if suffix == ".csv" else "\t" + _DELIMITERS
    best, found = 0, None
    for delimiter in delimiters:
        table = [_filled_cells(lines[index], delimiter) for index in indices]
        for place, cells in enumerate(table):
            score = sum(map(is_known, cells))
            # One known word in a later row may be data, unless only titles stand above it.
            is_top = score > 1 or all(len(above) < len(cells) for above in table[:place])
            if score > best and is_top:
                best, found = score, (indices[place], delimiter)
    if found or not indices:
        return found or (0, ",")
    # The right delimiter is in every line.
    counts = {each: [lines[index].count(each) for index in indices] for each in delimiters}
    return indices[0], max(delimiters, key=lambda each: (counts[each][0] > 0, all(counts[each])))


def _filled_cells(line: str, delimiter: str) -> list[str]:
    return [cell for each in line.split(delimiter) if (cell := each.strip('" \t\n'))]


def _split(lines: list[str], delimiter: str, offset: int) -> list[_Row]:
    quoted = _filled(_quoted_rows(lines, delimiter), offset)
    if delimiter != "\t":
        return quoted
    # Spreadsheets quote a TSV's cells. Scripts do not, and their quotes are part of the text.
    cells = [line.removesuffix("\n").split("\t") for line in lines]
    plain = _filled(enumerate(cells, 1), offset)
    if any(isinstance(row, BadRow) for _, row in quoted):
        return plain
    is_table = len({len(row) for row in cells if "".join(row).strip()}) == 1
    has_stray = any('"' in cell and cell[0] != '"' for row in cells for cell in row)
    return plain if is_table and (has_stray or len(plain) != len(quoted)) else quoted


def _quoted_rows(lines: list[str], delimiter: str) -> Iterator[_Row]:
    csv.field_size_limit(2**31 - 1)
    is_padded = bool(lines) and f"{delimiter} " in lines[0]
    done = 0
    while done < len(lines):
        rest, before = (lines[index] for index in range(done, len(lines))), done
        reader = csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=is_padded)
        try:
            for cells in reader:
                yield done + 1, cells
                done = before + reader.line_num
        except csv.Error:
            done += 1
            yield done, BadRow('a quote is not closed where the cell ends. Write " in a cell as ""')


def _filled(rows: Iterable[_Row], offset: int) -> list[_Row]:
    return [
        (line + offset, row)
        for line, row in rows
        if isinstance(row, BadRow) or "".join(row).strip()
    ]
