"""Finding the columns that hold the text and the label."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from unitrain.data.text.records import Record
from unitrain.errors import DataError

_TEXT_NAMES = (
    *("text", "texts", "sentence", "review", "content", "comment", "body", "message", "title"),
    *("question", "query", "utterance", "tweet", "document", "description", "text_a", "input"),
    *("文本", "内容", "评论", "句子", "标题", "正文"),
)
_PAIR_NAMES = (
    *(
        (f"{word}{gap}1", f"{word}{gap}2")
        for word in ("sentence", "text", "question")
        for gap in ("", "_")
    ),
    *(("text_a", "text_b"), ("sentence_a", "sentence_b"), ("text", "text_pair")),
    ("premise", "hypothesis"),
)
_LABEL_NAMES = (
    *("label", "labels", "category", "class", "target", "sentiment", "intent", "topic"),
    *("标签", "类别", "分类"),
)
KNOWN_COLUMNS = {*_TEXT_NAMES, *_LABEL_NAMES, *(name for pair in _PAIR_NAMES for name in pair)}
_ROW_NUMBER = re.compile(r"|unnamed:_0|(.*_)?(id|idx|index)|序号|编号")


def keys_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record.fields))


def find_label_column(
    path: Path, keys: Sequence[str], chosen: tuple[str, ...], texts: Collection[str]
) -> str:
    usual = [(key,) for key in keys if key in _LABEL_NAMES and key not in texts]
    return _one_of(path, keys, chosen, usual, "label")[0]


def find_text_columns(
    path: Path, keys: Sequence[str], chosen: tuple[str, ...] = (), label: str | None = None
) -> tuple[str, ...]:
    free = [key for key in keys if key != label]
    pairs: list[tuple[str, ...]] = [pair for pair in _PAIR_NAMES if set(pair) <= set(free)]
    paired = {key for pair in pairs for key in pair}
    usual = pairs + [(key,) for key in free if key in _TEXT_NAMES and key not in paired]
    others = [key for key in free if not _ROW_NUMBER.fullmatch(key)]
    if not usual and label and len(others) == 1:
        usual = [(others[0],)]
    if label in chosen:
        raise DataError(
            f"{label} is named as both text and label.", "Set another data.text_column."
        )
    return _one_of(path, keys, chosen, usual, "text")


def texts_of(record: Record, columns: Sequence[str]) -> tuple[str, ...]:
    texts = tuple(record.text(record.fields.get(key), key) for key in columns)
    # Half a pair is a sample: a review may have no title.
    if not any(text.strip() for text in texts):
        raise record.error(f"there is no text in {' or '.join(columns)}")
    return texts


def _one_of(
    path: Path,
    keys: Sequence[str],
    chosen: tuple[str, ...],
    usual: Collection[tuple[str, ...]],
    what: str,
) -> tuple[str, ...]:
    has = f"Its columns are {', '.join(repr(key[:30]) for key in keys[:20])}."
    if absent := [key for key in chosen if key not in keys]:
        raise DataError(f"{path} has no column {absent[0]}. {has}", f"Correct data.{what}_column.")
    if chosen or len(usual) == 1:
        return chosen or next(iter(usual))
    pair = ", or to two as [first,second] for a pair" if what == "text" else ""
    if usual:
        options = " or ".join(" with ".join(each) for each in usual)
        cause, remedy = f"In {path}, the {what} could be {options}.", ""
    else:
        cause = f"{path} has no column with a usual name for the {what}. {has}"
        remedy = " With no header, give numbers from 1 for both text and label."
    raise DataError(cause, f"Set data.{what}_column to one of them{pair}.{remedy}")
