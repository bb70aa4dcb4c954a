"""Tables for `load_data` and `check_data`: their classes, and one label or several."""

import re
from collections.abc import Sequence

import numpy as np

from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.examples import Collection, Complain, Examples, Integers
from unitrain.data.images.formats.label_names import find_label_names, read_label_names
from unitrain.data.images.image_dataset import ImageDataset
from unitrain.data.images.kind import ImageKind
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.images.table.dataset import (
    MixedMultiLabelDataset,
    MultiLabelDataset,
    MultiLabelImages,
    TableImages,
    label_matrix,
)
from unitrain.data.images.table.rows import Row, Rows, read_rows
from unitrain.data.listing import abridged
from unitrain.data.root import DataRoot
from unitrain.data.tables.labels import misspelt, sorted_classes, spelling_error, too_many_classes
from unitrain.errors import DataError

_RARE = 0.02


class TableKind(ImageKind):
    unit = "labels"

    def read(
        self,
        root: DataRoot,
        classes: Sequence[str] | None,
        num_classes: int | None,
        complain: Complain,
    ) -> tuple[Collection, tuple[str, ...]]:
        if self.config.on_error == "skip":
            complain, root.flaws_summary = root.flaws.append, "row(s) are left out"
        table = read_rows(root, classes or (), complain)
        table = _with_names(table, root, complain)
        is_multi = self.config.multi_label
        if is_multi is None:
            is_multi = _shows_several(table.train + table.val, root)
        splits = _distinct(table, root, is_multi, complain)
        if classes is None and table.classes is None:
            splits = _with_one_spelling(splits, complain)
        names = tuple(classes or table.classes or sorted_classes(_all_labels(splits)))
        known = dict.fromkeys(names)
        splits = [[row for row in rows if _fits(row, known, is_multi, complain)] for rows in splits]
        if not any(splits):
            first = f" The first is {root.flaws[0].cause}" if root.flaws else ""
            raise DataError(f"No row of {root.given} can be used.{first}", "Correct the table.")
        if classes is None:
            _check_classes(names, sum(map(len, splits)), num_classes, is_multi, root)
        train, val = _examples(splits, table, names, is_multi)
        return Collection(train or None, val or None, names), names

    def strata(self, examples: Examples) -> Integers:
        """By each image's rarest class, which a random split would most likely lose."""
        if not _has_several(examples):
            return examples.labels
        matrix = label_matrix(examples)
        rarest = np.where(matrix, matrix.sum(0), len(matrix) + 1).argmin(1)
        return np.where(matrix.any(1), rarest + 1, 0)

    def evaluation_set(
        self, examples: Examples, preprocessing: Preprocessing, classes: Sequence[str]
    ) -> ImageDataset:
        if not _has_several(examples):
            return super().evaluation_set(examples, preprocessing, classes)
        skip = self.config.on_error == "skip"
        return MultiLabelDataset(examples, preprocessing, skip, AugmentConfig())

    def training_set(
        self, examples: Examples, preprocessing: Preprocessing, classes: Sequence[str]
    ) -> ImageDataset:
        if not _has_several(examples):
            return super().training_set(examples, preprocessing, classes)
        config, augment = self.config, self.config.augment
        kind = MixedMultiLabelDataset if augment.mixup or augment.cutmix else MultiLabelDataset
        return kind(
            examples, preprocessing, config.on_error == "skip", augment, cached=config.cache
        )

    def counts(self, examples: Examples, num_classes: int) -> Integers | None:
        if not _has_several(examples):
            return super().counts(examples, num_classes)
        return np.asarray(label_matrix(examples).sum(0))


def _has_several(examples: Examples) -> bool:
    return isinstance(examples.images, MultiLabelImages)


def _shows_several(rows: Sequence[Row], root: DataRoot) -> bool:
    several = [row.place for row in rows if len(row.labels) > 1]
    if 0 < len(several) <= _RARE * len(rows):
        root.notes.append(
            f"Only {len(several)} of {len(rows)} rows have several labels, such as {several[0]}. "
            "If that is a slip, correct it: it makes this multi-label data."
        )
    return bool(several)


def _all_labels(splits: Sequence[Sequence[Row]]) -> list[str]:
    return [label for rows in splits for row in rows for label in row.labels]


def _with_names(table: Rows, root: DataRoot, complain: Complain) -> Rows:
    """A file of class names gives their order, and names the labels that are numbers."""
    file = root.config.label_names or find_label_names(root.path)
    if file is None or file in (*root.chosen.train, *root.chosen.val):
        return table
    root.use([file])
    labels = set(_all_labels([table.train, table.val]))
    numbers = [int(x) for x in (*labels, *(table.classes or ())) if re.fullmatch("[0-9]{1,9}", x)]
    names = read_label_names(file, lambda: max(numbers, default=-1) + 1, {*labels, *root.classes})
    if labels <= set(names) or not all(re.fullmatch("-?[0-9]+", label) for label in labels):
        return table._replace(classes=names)
    by_number = {str(number): name for number, name in enumerate(names)}

    def named(rows: list[Row]) -> list[Row]:
        for row, label in ((x, n) for x in rows for n in x.labels if n not in by_number):
            cause = f"{row.place}: label {label}, but {file.name} has {len(names)} names."
            complain(DataError(cause, "Correct the label, or name its class. Labels count from 0."))
        known = (row for row in rows if by_number.keys() >= set(row.labels))
        return [row._replace(labels=[by_number[label] for label in row.labels]) for row in known]

    return table._replace(train=named(table.train), val=named(table.val), classes=names)


def _distinct(table: Rows, root: DataRoot, is_multi: bool, complain: Complain) -> list[list[Row]]:
    """Join the rows of one image. An image that is in both splits stays out of training."""
    train, val = dict[str, Row](), dict[str, Row]()
    repeats = []
    for seen, rows in ((val, table.val), (train, table.train)):
        for row in rows:
            if seen is train and row.image in val:
                if not root.train_holds_val:
                    cause = f"{row.place}: {row.image} is also in {val[row.image].place}."
                    complain(DataError(cause, "Keep each image in one split."))
            elif (first := seen.setdefault(row.image, row)) is row:
                continue
            elif set(first.labels) == set(row.labels):
                repeats.append(row.place)
            elif is_multi:
                labels = list(dict.fromkeys(first.labels + row.labels))
                seen[row.image] = first._replace(labels=labels)
            else:
                cause = f"{row.place}: {row.image} has another label in {first.place}."
                complain(DataError(cause, "Correct it, or set data.multi_label=true to keep both."))
    if repeats:
        root.notes.append(f"Left out {len(repeats)} repeated row(s), such as {repeats[0]}.")
    return [list(train.values()), list(val.values())]


def _with_one_spelling(splits: list[list[Row]], complain: Complain) -> list[list[Row]]:
    usual = misspelt(_all_labels(splits))
    for row, label in ((x, n) for rows in splits for x in rows for n in x.labels if n in usual):
        complain(spelling_error(row.place, label, usual[label]))
    return [[row for row in rows if not usual.keys() & row.labels] for rows in splits]


def _fits(row: Row, classes: dict[str, None], is_multi: bool, complain: Complain) -> bool:
    if unknown := [label for label in row.labels if label not in classes]:
        cause = f"{row.place}: the label {unknown[0]!r} is not among the classes."
        complain(DataError(cause, f"Use {abridged(list(classes))}, or set data.on_error=skip."))
    elif not is_multi and len(row.labels) != 1:
        remedy = "Give it one, or set data.on_error=skip. data.multi_label=true allows any number."
        complain(DataError(f"{row.place}: there are {len(row.labels)} labels.", remedy))
    else:
        return True
    return False


def _check_classes(
    names: Sequence[str], rows: int, num_classes: int | None, is_multi: bool, root: DataRoot
) -> None:
    if num_classes not in (None, len(names)):
        raise DataError(
            f"model.num_classes is {num_classes}, but {root.given} has {len(names)} classes.",
            "Leave it out, or list all classes in a file, as data.label_names.",
        )
    if len(names) < 2 - is_multi:
        raise DataError(
            f"{root.given} has too few classes: {abridged(names)}.",
            "Check the labels and data.label_column.",
        )
    words = [name for name in names if not re.fullmatch("-?[0-9]+", name)]
    if len(words) == 1 and len(names) > 2:
        root.notes.append(f"All classes are numbers, but for {words[0]!r}. Is that a label?")
    if doubt := too_many_classes(len(names), rows):
        root.notes.append(f"{doubt.cause} {doubt.remedy}")


def _examples(
    splits: Sequence[list[Row]], table: Rows, names: Sequence[str], is_multi: bool
) -> list[Examples]:
    numbers = {name: number for number, name in enumerate(names)}
    labels = [[tuple(sorted(numbers[x] for x in row.labels)) for row in rows] for rows in splits]
    if not is_multi:
        return [
            Examples.of(TableImages(table.folder, rows), [only for (only,) in found])
            for rows, found in zip(splits, labels, strict=True)
        ]
    places = {each: place for place, each in enumerate(sorted({x for xs in labels for x in xs}))}
    combinations = np.zeros((len(places), len(names)), bool)
    for each, place in places.items():
        combinations[place, list(each)] = True
    return [
        Examples.of(MultiLabelImages(table.folder, rows, combinations), [places[x] for x in found])
        for rows, found in zip(splits, labels, strict=True)
    ]
