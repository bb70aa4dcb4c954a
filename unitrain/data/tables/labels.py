"""Class names as tables spell them."""

import collections
import re
import unicodedata
from collections.abc import Iterable

from unitrain.data.tables.records import column_key
from unitrain.errors import DataError

# How pandas, Excel and databases write no value. "NA" and "none" are often real classes.
_MISSING = ("", "nan", "inf", "-inf", "null", "\\n")
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
_WHOLE_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})(\.0+|,00?)?|-?[0-9](\.[0-9]+)?[eE]\+0?[0-9]")


def is_missing(label: str) -> bool:
    return label.strip().lower() in (*_MISSING, *_SPREADSHEET_ERRORS)


def class_name(label: str) -> str:
    """One spelling for 1, "1" and 1.0, and for true and TRUE."""
    label = unicodedata.normalize("NFC", label.strip())
    if _WHOLE_NUMBER.fullmatch(label) and (value := float(label.replace(",", "."))).is_integer():
        return str(int(value))
    return label.lower() if label.lower() in ("true", "false") else label


def sorted_classes(labels: Iterable[str]) -> list[str]:
    """Numbers come first, by value."""

    def order(label: str) -> tuple[bool, float, str]:
        is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", label)
        return not is_number, float(label) if is_number else 0, label

    return sorted(set(labels), key=order)


def misspelt(labels: Iterable[str]) -> dict[str, str]:
    """Of labels such as Spam, spam and "spam.", map all but the commonest to that one."""
    commonest: dict[str, str] = {}
    usual = {}
    for label, _ in collections.Counter(labels).most_common():
        plain = column_key(unicodedata.normalize("NFKC", label)).rstrip(".。")
        usual[label] = commonest.setdefault(re.sub(r"^0+(?=\d)", "", plain) or label, label)
    return {label: other for label, other in usual.items() if other != label}


def spelling_error(place: str, label: str, usual: str) -> DataError:
    return DataError(
        f"{place}: the label is {label!r}, and elsewhere {usual!r}.",
        "Spell it alike everywhere, or if these are two classes, rename one.",
    )


def too_many_classes(classes: int, samples: int) -> DataError | None:
    """It is what a column of ids or of measurements looks like."""
    if classes <= max(20, samples / 2):
        return None
    cause = f"There are {classes} classes for {samples} samples."
    return DataError(cause, "Check that data.label_column holds classes.")
