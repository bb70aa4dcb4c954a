"""One class map for training, validation, checkpoints and exports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unitrain.data.images.examples import Collection, Complain, Examples
from unitrain.data.listing import abridged
from unitrain.errors import DataError

# A label this large is an id or a date in the wrong column, and would build a vast model.
MAX_CLASSES = 1_000_000


def settle_classes(
    collection: Collection,
    model_classes: Sequence[str] | None,
    num_classes: int | None,
    complain: Complain,
) -> tuple[Collection, tuple[str, ...]]:
    """Return the class names, and the collection with every label an index into them."""
    names = collection.classes
    if names is not None:
        collection = _within(
            collection,
            len(names),
            f"there are {len(names)} class names",
            "Correct the label, or name its class. Labels count from 0.",
            complain,
        )
    if model_classes is not None:
        classes = tuple(model_classes)
        # A model that learnt bare numbers has no names to follow.
        is_numbered = (
            collection.numbered and are_numbers(classes) and not set(names or ()) & set(classes)
        )
        if names is not None and names != classes and not is_numbered:
            collection = _renumbered(collection, names, classes)
        limit = f"the model has {len(classes)} classes"
        remedy = "Use data that is labelled with the model's classes."
        return _within(collection, len(classes), limit, remedy, complain), classes

    if num_classes is not None:
        remedy = (
            f"Set model.num_classes={_count_classes(collection)}, "
            "or leave it out to count the classes from the data."
        )
        limit = f"model.num_classes is {num_classes}"
        collection = _within(collection, num_classes, limit, remedy, complain)
    limit = f"there can be at most {MAX_CLASSES:,} classes"
    collection = _within(collection, MAX_CLASSES, limit, "Number the classes from 0.", complain)
    if names is None:
        return collection, tuple(map(str, range(num_classes or _count_classes(collection))))
    count = num_classes or len(names)
    return collection, names[:count] + tuple(f"unused {i}" for i in range(len(names), count))


def are_numbers(classes: Sequence[str]) -> bool:
    return all(name == str(label) for label, name in enumerate(classes))


def _count_classes(collection: Collection) -> int:
    splits = (collection.train, collection.val)
    return max((int(split.labels.max()) + 1 for split in splits if split), default=0)


def _within(
    collection: Collection, count: int, limit: str, remedy: str, complain: Complain
) -> Collection:
    """Complain of each label outside `range(count)`, and leave it out."""

    def checked(examples: Examples) -> Examples:
        valid = (examples.labels >= 0) & (examples.labels < count)
        for row, label in zip(examples.rows[~valid], examples.labels[~valid], strict=True):
            found = f"{examples.images.label_source(int(row))}: label {label}"
            if label < 0:
                complain(DataError(f"{found}, but labels count from 0.", "Correct the label."))
            else:
                complain(DataError(f"{found}, but {limit} (labels run 0 to {count - 1}).", remedy))
        return examples if valid.all() else examples.select(valid)

    return collection.map(checked)


def _renumbered(
    collection: Collection, names: tuple[str, ...], classes: tuple[str, ...]
) -> Collection:
    """Make labels that index `names` index `classes`."""
    occurrences = Counter(classes)
    index_of = {name: index for index, name in enumerate(classes) if occurrences[name] == 1}
    new_labels = np.array([index_of.get(name, -1) for name in names], np.int64)

    def renumber(examples: Examples) -> Examples:
        labels = new_labels[examples.labels]
        if unknown := examples.select(labels < 0):
            name = names[unknown.labels[0]]
            fault = "has several classes" if occurrences[name] else "has no class"
            known = abridged(classes, 10)
            raise DataError(
                f"{examples.images.label_source(int(unknown.rows[0]))}: "
                f"the model {fault} named {name!r}.",
                f"Rename or remove that class in the data. The model's classes are {known}.",
            )
        return replace(examples, labels=labels)

    return collection.map(renumber)
