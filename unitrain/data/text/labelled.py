"""Labelled texts: finding their columns, and naming their classes."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from unitrain.data.config import DataConfig
from unitrain.data.text.records import Complain, Record, RecordError, column_key, read_records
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
# How pandas, Excel and databases write an empty cell. "NA" and "none" are often real classes.
_MISSING = ("", "nan", "#n/a", "null", "\\n")


@dataclass(frozen=True, slots=True)
class LabelledText:
    name: str
    texts: tuple[str, ...]
    label: str


@dataclass(frozen=True)
class Columns:
    texts: tuple[str, ...]
    label: str
    unused: tuple[str, ...]


def read_labelled(
    path: Path, config: DataConfig, complain: Complain
) -> tuple[list[LabelledText], Columns | None]:
    """Return a file's samples, and their columns if it has any record."""
    chosen_texts = tuple(map(column_key, config.text_column or ()))
    chosen_label = (column_key(config.label_column),) if config.label_column else ()
    chosen = (*chosen_texts, *chosen_label)
    records = read_records(path, complain, {*KNOWN_COLUMNS, *chosen}, chosen)
    if not records:
        return [], None
    keys = keys_of(records)
    usual = [(key,) for key in keys if key in _LABEL_NAMES and key not in chosen_texts]
    (label,) = _one_of(path, keys, chosen_label, usual, "label")
    texts = find_text_columns(path, keys, chosen_texts, label)
    samples = []
    for record in records:
        try:
            samples.append(
                LabelledText(record.name, texts_of(record, texts), _label(record, label))
            )
        except RecordError as error:
            complain(error)
    return samples, Columns(texts, label, tuple(x for x in keys if x and x not in (*texts, label)))


def keys_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record.fields))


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


def class_name(label: str) -> str:
    """One spelling for 1, "1" and 1.0, and for true and TRUE."""
    label = label.strip()
    if whole := re.fullmatch(r"\+?(-?(?:0|[1-9][0-9]*))(?:\.0+|,00?)?", label):
        return whole[1]
    return label.lower() if label.lower() in ("true", "false") else label


def sorted_classes(labels: Iterable[str]) -> tuple[str, ...]:
    """Numbers come first, by value."""

    def order(label: str) -> tuple[bool, float, str]:
        is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", label)
        return not is_number, float(label) if is_number else 0, label

    return tuple(sorted(set(labels), key=order))


def _label(record: Record, column: str) -> str:
    value = record.fields.get(column)
    if isinstance(value, list):
        raise record.error(f"{column} is a list, and a text has one label")
    label = str(value) if isinstance(value, bool) else record.text(value, column)
    if label.strip().lower() in _MISSING:
        raise record.error(f"there is no label in {column}")
    return class_name(label)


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
