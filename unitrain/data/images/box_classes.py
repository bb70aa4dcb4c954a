"""One class map for data with boxes, in training, validation, checkpoints and exports."""

from collections.abc import Sequence

from unitrain.data.images.annotations import AnnotatedImages, BoxCollection, Split
from unitrain.data.images.class_map import are_numbers
from unitrain.data.images.examples import Collection, Examples
from unitrain.data.listing import abridged
from unitrain.errors import DataError


def settle_box_classes(
    found: BoxCollection, model_classes: Sequence[str] | None, num_classes: int | None
) -> tuple[Collection, tuple[str, ...]]:
    """Return the class names, and the collection with every box's label an index into them."""
    classes = tuple(model_classes or _counted(found.classes, num_classes))
    keys = classes if found.named else map(str, range(len(classes)))
    if found.numbered and are_numbers(classes) and not set(found.classes) & set(classes):
        keys = found.classes[: len(classes)]  # The model learnt bare numbers.
    label_of = {name: label for label, name in enumerate(keys)}

    def examples(split: Split) -> Examples:
        if unknown := [name for name in split.annotations.names if name not in label_of]:
            known = abridged(classes, 10)
            raise DataError(
                f"{split.annotations.source} has boxes of {unknown[0]!r}, which is no class.",
                f"Rename or remove them. The {'model has' if model_classes else 'classes are'} "
                f"{known}.",
            )
        return AnnotatedImages(split, label_of).examples()

    train, val = (None if split is None else examples(split) for split in (found.train, found.val))
    return Collection(train, val), classes


def _counted(names: tuple[str, ...], num_classes: int | None) -> tuple[str, ...]:
    if not names:
        raise DataError("The data has no classes and no boxes.", "Check data= and data.root.")
    if num_classes is not None and num_classes < len(names):
        raise DataError(
            f"The data has {len(names)} classes, but model.num_classes is {num_classes}.",
            f"Set model.num_classes={len(names)}, or leave it out to count them from the data.",
        )
    return names + tuple(f"unused {label}" for label in range(len(names), num_classes or 0))
