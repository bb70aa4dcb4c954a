"""The column of a table that gives each row's split."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unitrain.data.images.table.labels import FLAGS, cell_of
from unitrain.data.split_names import Split, parse_split, split_of
from unitrain.data.tables.records import Record, RecordError

logger = logging.getLogger(__name__)

_SURE_NAMES = ("split", "partition", "划分")
_LIKELY_NAMES = ("set", "subset", "data_set", "dataset", "usage")
# As CelebA and Waterbirds number them.
_NUMBERED: dict[str, Split] = {"0": "train", "1": "val", "2": "test"}


class SplitColumn(NamedTuple):
    key: str
    splits: Mapping[str, Split]
    """By the cell."""

    def of(self, record: Record) -> Split | None:
        if self.key not in record.fields:
            return None
        if (split := self.splits.get(cell := cell_of(record, self.key))) is None:
            reason = f"{self.key} is {cell!r}, and not train, val or test"
            remedy = "Correct it, or rename the column if it gives no split."
            raise RecordError(record.path, record.line, reason, remedy)
        return "train" if split == "trainval" else split


def find_split_column(
    records: Sequence[Record], keys: Sequence[str], has_label: bool
) -> SplitColumn | None:
    """Unless the table `has_label` elsewhere, flags under the name train are those of a class."""
    for key in keys:
        cells = Counter(cell_of(record, key) for record in records)
        if (splits := _flagged(key, cells, has_label) or _named(key, cells)) is not None:
            return SplitColumn(key, splits)
    return None


def _flagged(key: str, cells: Counter[str], has_label: bool) -> dict[str, Split] | None:
    """Such as is_valid, and CUB's is_training_image."""
    split = split_of(key.removeprefix("is_"))
    is_flags = all(cell.lower() in FLAGS for cell in cells)
    if not (split and is_flags and (has_label or key.startswith("is_"))):
        return None
    other: Split = "test" if split in ("train", "trainval") else "train"
    return {cell: split if FLAGS[cell.lower()] else other for cell in cells}


def _named(key: str, cells: Counter[str]) -> dict[str, Split] | None:
    if key in _SURE_NAMES and cells.keys() <= _NUMBERED.keys() and 2 * cells["0"] > cells.total():
        logger.warning("Taking 0 in %s for training, 1 for validation and 2 for test.", key)
        return _NUMBERED
    if key in (*_SURE_NAMES, *_LIKELY_NAMES):
        splits = {cell: name.split for cell in cells if (name := parse_split(cell))}
        return splits if splits or key in _SURE_NAMES else None
    # Under any other name, a column of only train and test is still no label.
    splits = {}
    for cell in cells:
        if not (split := split_of(cell)):
            return None
        splits[cell] = split
    return splits if len(set(splits.values())) == len(splits) > 1 else None
