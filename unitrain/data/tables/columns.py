"""Finding a table's columns by their usual names, or by the user's settings."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from unitrain.data.tables.records import Record, column_key
from unitrain.errors import DataError

LABEL_NAMES = (
    *("label", "labels", "category", "class", "target", "sentiment", "intent", "topic"),
    *("标签", "类别", "分类"),
)
ROW_NUMBER = re.compile(r"|unnamed:_0|(.*_)?(id|idx|index)|序号|编号")


def keys_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record.fields))


def chosen_columns(setting: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(map(column_key, [setting] if isinstance(setting, str) else setting or ()))


def one_of(
    path: Path,
    keys: Sequence[str],
    chosen: tuple[str, ...],
    usual: Collection[tuple[str, ...]],
    what: str,
    several: str = "",
) -> tuple[str, ...]:
    """Return the columns of `data.{what}_column`, else the one choice that is `usual`.

    `several` completes the remedy, where the setting also takes a list.
    """
    has = f"Its columns are {', '.join(repr(key[:30]) for key in keys[:20])}."
    if absent := [key for key in chosen if key not in keys]:
        raise DataError(f"{path} has no column {absent[0]}. {has}", f"Correct data.{what}_column.")
    if chosen or len(usual) == 1:
        return chosen or next(iter(usual))
    if usual:
        options = " or ".join(" with ".join(each) for each in usual)
        cause, remedy = f"In {path}, the {what} could be {options}.", ""
    else:
        cause = f"{path} has no column with a usual name for the {what}. {has}"
        remedy = " With no header, name all columns by their numbers, from 1."
    raise DataError(cause, f"Set data.{what}_column to one of them{several}.{remedy}")
