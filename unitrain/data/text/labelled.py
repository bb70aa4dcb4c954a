"""`data=text`: labelled texts, and their classes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unitrain.data.listing import abridged
from unitrain.data.tables.columns import chosen_columns, keys_of
from unitrain.data.tables.labels import (
    class_name,
    is_missing,
    misspelt,
    sorted_classes,
    spelling_error,
    too_many_classes,
)
from unitrain.data.tables.records import Record, RecordError, read_records
from unitrain.data.text.columns import (
    KNOWN_COLUMNS,
    find_label_column,
    find_text_columns,
    texts_of,
)
from unitrain.data.text.datasets import SampleDataset
from unitrain.data.text.reading import Reading
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

_TEXTS_AT_ONCE = 1024


@dataclass(frozen=True, slots=True)
class _Text:
    name: str
    columns: tuple[str, ...]
    texts: tuple[str, ...]
    label: str


def load_labelled(
    reading: Reading, tokenizer: Tokenizer, classes: Sequence[str] | None
) -> tuple[list[SampleDataset], tuple[str, ...], tuple[str, ...]]:
    """Return the two splits, the classes, and the columns of the text."""
    known = None if classes is None else [class_name(str(name)) for name in classes]
    train, val = reading.records(lambda path: _read(path, reading, known))
    first = (train or val)[0]
    if other := next((x for x in train + val if len(x.columns) != len(first.columns)), None):
        raise DataError(
            f"The text is in {list(first.columns)} in {first.name}, "
            f"and in {list(other.columns)} in {other.name}.",
            "Give all files the same columns, or set data.text_column.",
        )
    if known is None:
        train, val = _with_one_spelling([train, val], reading)
        known = sorted_classes(text.label for text in train + val)
        _check_classes(known, train, val, reading)
    numbers = {name: number for number, name in enumerate(known)}
    datasets = []
    for texts in reading.divide(train, val, lambda text: numbers[text.label]):
        encoded = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = [text.texts for text in texts[start : start + _TEXTS_AT_ONCE]]
            encoded += tokenizer.encode_samples(some, reading.max_length)
        for text, (sample, _) in zip(texts, encoded, strict=True):
            sample["label"] = numbers[text.label]
        datasets.append(SampleDataset(encoded, [text.name for text in texts], reading.max_length))
    return datasets, tuple(known if classes is None else classes), first.columns


def _read(path: Path, reading: Reading, classes: list[str] | None) -> list[_Text]:
    config = reading.config
    chosen_texts, chosen_label = map(chosen_columns, (config.text_column, config.label_column))
    chosen = (*chosen_texts, *chosen_label)
    if not (records := read_records(path, reading.complain, {*KNOWN_COLUMNS, *chosen}, chosen)):
        return []
    keys = keys_of(records)
    label = find_label_column(path, keys, chosen_label, chosen_texts)
    columns = find_text_columns(path, keys, chosen_texts, label)
    unused = ", ".join(key for key in keys if key and key not in (*columns, label))
    logger.info(
        "%s: the text is in %s, and the label in %s.%s",
        *(path, " and ".join(columns), label, f" Not used: {unused}." if unused else ""),
    )
    texts, known = [], set(classes or ())
    for record in records:
        try:
            text = _Text(record.name, columns, texts_of(record, columns), _label(record, label))
            if classes is not None and text.label not in known:
                reason = f"the label {text.label!r} is not a class of the model"
                remedy = f"Use its classes ({abridged(classes)}), or set data.on_error=skip."
                raise RecordError(path, record.line, reason, remedy)
            texts.append(text)
        except RecordError as error:
            reading.complain(error)
    return texts


def _label(record: Record, column: str) -> str:
    value = record.fields.get(column)
    if isinstance(value, list):
        raise record.error(f"{column} is a list, and a text has one label")
    label = str(value) if isinstance(value, bool) else record.text(value, column)
    if is_missing(label):
        raise record.error(f"there is no label in {column}")
    return class_name(label)


def _with_one_spelling(splits: list[list[_Text]], reading: Reading) -> list[list[_Text]]:
    usual = misspelt(text.label for texts in splits for text in texts)
    for text in (text for texts in splits for text in texts if text.label in usual):
        reading.complain(spelling_error(text.name, text.label, usual[text.label]))
    return [[text for text in texts if text.label not in usual] for texts in splits]


def _check_classes(
    classes: list[str], train: list[_Text], val: list[_Text], reading: Reading
) -> None:
    if len(classes) < 2:
        raise DataError(
            f"{reading.config.root} has one class, {classes[0]!r}, and two are needed.",
            "Check the labels and data.label_column.",
        )
    if doubt := too_many_classes(len(classes), len(train) + len(val)):
        reading.warn(doubt)
    seen = {text.label for text in train or val}
    for text in val:
        if text.label not in seen:
            seen.add(text.label)
            cause = f"{text.name}: the class {text.label!r} has no training samples."
            reading.warn(DataError(cause, "A model cannot learn such a class. Check the labels."))
