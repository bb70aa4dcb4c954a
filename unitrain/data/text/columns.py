"""Finding the columns that hold the text and the label."""

from collections.abc import Collection, Sequence
from pathlib import Path

from unitrain.data.tables.columns import LABEL_NAMES, ROW_NUMBER, one_of
from unitrain.data.tables.records import Record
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
KNOWN_COLUMNS = {*_TEXT_NAMES, *LABEL_NAMES, *(name for pair in _PAIR_NAMES for name in pair)}


def find_label_column(
    path: Path, keys: Sequence[str], chosen: tuple[str, ...], texts: Collection[str]
) -> str:
    usual = [(key,) for key in keys if key in LABEL_NAMES and key not in texts]
    return one_of(path, keys, chosen, usual, "label")[0]


def find_text_columns(
    path: Path, keys: Sequence[str], chosen: tuple[str, ...] = (), label: str | None = None
) -> tuple[str, ...]:
    free = [key for key in keys if key != label]
    pairs: list[tuple[str, ...]] = [pair for pair in _PAIR_NAMES if set(pair) <= set(free)]
    paired = {key for pair in pairs for key in pair}
    usual = pairs + [(key,) for key in free if key in _TEXT_NAMES and key not in paired]
    others = [key for key in free if not ROW_NUMBER.fullmatch(key)]
    if not usual and label and len(others) == 1:
        usual = [(others[0],)]
    if label in chosen:
        raise DataError(
            f"{label} is named as both text and label.", "Set another data.text_column."
        )
    return one_of(path, keys, chosen, usual, "text", ", or to two as [first,second] for a pair")


def texts_of(record: Record, columns: Sequence[str]) -> tuple[str, ...]:
    texts = tuple(record.text(record.fields.get(key), key) for key in columns)
    # Half a pair is a sample: a review may have no title.
    if not any(text.strip() for text in texts):
        raise record.error(f"there is no text in {' or '.join(columns)}")
    return texts
