"""Which of a table's columns hold the image, the labels and the split."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unitrain.data.config import DataConfig
from unitrain.data.images.decode import is_image_name
from unitrain.data.images.table.labels import FLAGS, cell_of
from unitrain.data.images.table.split_column import SplitColumn, find_split_column
from unitrain.data.listing import abridged
from unitrain.data.tables.columns import LABEL_NAMES, ROW_NUMBER, chosen_columns, keys_of, one_of
from unitrain.data.tables.records import Complain, Record, read_records
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

_IMAGE_NAMES = {
    *(
        f"{noun}{gap}{end}".rstrip("_")
        for noun in ("image", "img", "file", "picture", "photo")
        for gap in ("", "_")
        for end in ("", "name", "path", "id", "file")
    ),
    *("images", "path", "fname", "image_index", "id_code", "图片", "图像", "文件名", "路径"),
}
_LABEL_NAMES = {*LABEL_NAMES, "classes", "categories", "tag", "tags", "choice", "finding_labels"}
_NUMBERED_LABEL = re.compile(r"(label|tag|class)_?\d+")
_QUALIFIED_LABEL = re.compile(r"(label|class|category)_?(id|name|index)")
_BOX_CORNERS = ({"xmin", "ymin"}, {"x_min", "y_min"}, {"x1", "y1"}, {"bbox"})
_SEVERAL = ", or to several as [a,b,c]"


class Columns(NamedTuple):
    image: str
    labels: tuple[str, ...]
    split: SplitColumn | None


def read_table(path: Path, config: DataConfig, complain: Complain) -> list[Record]:
    """Without a header, the columns are numbered from 1."""
    chosen = (*chosen_columns(config.image_column), *chosen_columns(config.label_column))
    known = {*_IMAGE_NAMES, *_LABEL_NAMES, *chosen}
    problems: list[DataError] = []
    records = read_records(path, problems.append, known, chosen)
    if not records or any(map(_is_image, records[0].fields)):
        problems.clear()
        records = read_records(path, problems.append, known, chosen or ("1",))
    for problem in problems:
        complain(problem)
    return records


def find_columns(records: Sequence[Record], config: DataConfig) -> Columns:
    path, keys = records[0].path, keys_of(records)
    chosen = chosen_columns(config.label_column)
    if not chosen and any(corners <= set(keys) for corners in _BOX_CORNERS):
        raise DataError(
            f"{path} has boxes, and data=table gives labels to whole images.",
            "Export the data as coco, voc or yolo. To ignore the boxes, set data.label_column.",
        )
    free = [key for key in keys if key not in chosen]
    usual = [(key,) for key in _image_columns(records, free)]
    (image,) = one_of(path, keys, chosen_columns(config.image_column), usual, "image")
    has_label = bool(chosen or _LABEL_NAMES & set(free))
    split = find_split_column(records, [key for key in free if key != image], has_label)
    free = [key for key in free if key not in (image, split and split.key)]
    labels = one_of(
        path, keys, chosen, [] if chosen else _label_columns(records, free), "label", _SEVERAL
    )
    unused = [key for key in free if key and key not in labels]
    logger.info(
        "%s: the image is in %s, %sand the label in %s.%s",
        *(path, image, f"the split in {split.key}, " if split else "", abridged(labels)),
        f" Not used: {abridged(unused)}." if unused else "",
    )
    return Columns(image, labels, split)


def _is_image(cell: object) -> bool:
    return isinstance(cell, str) and is_image_name(cell.strip())


def _image_columns(records: Sequence[Record], keys: Sequence[str]) -> list[str]:
    with_files = [
        k for k in keys if 2 * sum(_is_image(x.fields.get(k)) for x in records) > len(records)
    ]
    named = [key for key in with_files or keys if key in _IMAGE_NAMES]
    return named or with_files or [key for key in keys if key in ("id", "name")][:1]


def _label_columns(records: Sequence[Record], keys: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the choices that there are for the labels."""
    named = [key for key in keys if key in _LABEL_NAMES]
    if named := named or list(filter(_QUALIFIED_LABEL.fullmatch, keys)):
        return [(key,) for key in named]
    keys = [key for key in keys if not ROW_NUMBER.fullmatch(key)] or [key for key in keys if key]
    if len(keys) == 1:
        return [tuple(keys)]
    if numbered := tuple(filter(_NUMBERED_LABEL.fullmatch, keys)):
        return [numbered]
    # A stray value must not unmake a class, so most of a column decides.
    flags = tuple(
        key
        for key in keys
        if 2 * sum(cell_of(record, key).lower() in FLAGS for record in records) > len(records)
        and any(cell_of(record, key) for record in records)
    )
    return [flags] if len(flags) > 1 else []
