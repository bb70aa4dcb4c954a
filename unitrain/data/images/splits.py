"""From a config to the training and validation datasets."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from unitrain.data.config import BOX_FORMATS, DataConfig
from unitrain.data.images.box_kind import BoxKind
from unitrain.data.images.examples import (
    Collection,
    Complain,
    Examples,
    Integers,
    files_of,
    set_value_range,
    without,
)
from unitrain.data.images.folder_splits import divided_by_folders
from unitrain.data.images.formats import opened
from unitrain.data.images.held_out import with_held_out
from unitrain.data.images.image_dataset import ImageDataset
from unitrain.data.images.kind import ImageKind
from unitrain.data.images.masks.coding import MaskCoding
from unitrain.data.images.masks.kind import MaskKind
from unitrain.data.images.name_lists import take_name_lists
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.images.table.kind import TableKind
from unitrain.data.images.value_range import choose_value_range
from unitrain.data.inventory import Inventory
from unitrain.data.listing import abridged
from unitrain.data.root import DataRoot
from unitrain.data.selection import balanced_subset, hold_out_every, hold_out_fraction
from unitrain.errors import ConfigError, DataError

KINDS: dict[str, type[ImageKind]] = {
    **dict.fromkeys(BOX_FORMATS, BoxKind),
    "table": TableKind,
    "masks": MaskKind,
}
"""By `data.name`. The other formats have one class for each image."""

# Past this, listing the root again would hold up a run, so it is left to check-data.
_MOST_IMAGES_TO_TAKE_STOCK = 200_000


@dataclass(frozen=True)
class Splits:
    """What `load_data` returns: both datasets, the class names and the preprocessing."""

    train: ImageDataset
    """Empty if the data has only a validation split."""
    val: ImageDataset
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    fingerprint: str
    """A digest of the images, labels and split, which stays the same when the data is moved."""
    inventory: Inventory = field(default_factory=Inventory)


def kind_of(config: DataConfig, mask_coding: MaskCoding | None = None) -> ImageKind:
    return KINDS.get(config.name, ImageKind)(config, mask_coding)


def _stop(problem: DataError) -> NoReturn:
    raise problem


def load_data(
    config: DataConfig,
    *,
    seed: int,
    preprocessing: Preprocessing | None = None,
    classes: Sequence[str] | None = None,
    num_classes: int | None = None,
    complain: Complain = _stop,
    mask_coding: MaskCoding | None = None,
) -> Splits:
    """Read the data's index and check its labels. Images are decoded when they are loaded.

    Args:
        config: Which data, and how to transform it.
        seed: Splits data that has no validation split.
        preprocessing: That of pretrained weights. It supplies what `config` leaves unset.
        classes: A trained model's classes. Labels are renumbered to follow them by name.
        num_classes: The number of classes, if it is not to be counted from the data.
        complain: Takes each bad line or label. If it returns, that entry is left out.
        mask_coding: What a trained model's masks held. Without `classes`, only masks that fit
            it are read so.
    """
    if config.is_text:
        raise ConfigError(
            f"data={config.name} is text, and load_data and check_data read images.",
            "Call load_text_data or check_text_data of unitrain.data.text, with a tokenizer.",
        )
    kind, is_check = kind_of(config, mask_coding), complain is not _stop
    with opened(config, classes or ()) as root:
        lists = take_name_lists(root)
        collection, names = kind.read(root, classes, num_classes, complain)
    collection = with_held_out(divided_by_folders(collection, root), root, lists, names)
    train, val, sources = _split(collection, kind, root, seed)
    value_range = choose_value_range(root, preprocessing, train or val)
    for split in (train, val):
        set_value_range(split, value_range)
    if train and classes is None:
        _note_empty_classes(kind.counts(train, len(names)), names, kind.unit, root)
    if is_check:
        for flaw in root.flaws:
            complain(flaw)
    elif root.flaws:
        root.notes.append(
            f"{len(root.flaws)} {root.flaws_summary}; `unitrain check-data` lists them. "
            f"The first: {root.flaws[0].cause}"
        )
    inventory = _inventory(root, collection, sources, is_check)
    if not is_check:
        inventory.log()
    if config.limit:
        train, val = (
            each.select(balanced_subset(each.labels, config.limit)) for each in (train, val)
        )
    preprocessing = replace(
        kind.preprocessing(preprocessing, train or val), value_range=value_range
    )
    return Splits(
        train=kind.training_set(train, preprocessing, names),
        val=kind.evaluation_set(val, preprocessing, names),
        classes=names,
        preprocessing=preprocessing,
        fingerprint=_fingerprint(train, val, names),
        inventory=inventory,
    )


def _split(
    collection: Collection, kind: ImageKind, root: DataRoot, seed: int
) -> tuple[Examples, Examples, dict[str, str]]:
    """Return training, validation, and where each comes from."""
    train, val, config = collection.train, collection.val, root.config
    whole = root.shown([root.file or root.path]) if config.root else f"data={config.name}"
    sources = {
        key: root.sources.get(key) or (root.shown(paths) if paths else whole)
        for key, paths in root.chosen._asdict().items()
    }
    if val is not None:
        if config.val_every:
            root.notes.append("data.val_every has no effect: the data has a validation split.")
        if train is None:
            return val.select(np.zeros(len(val), bool)), val, {**sources, "train": "nothing"}
        if root.train_holds_val and len(rest := without(train, val)) < len(train):
            sources["train"] += f", less the {len(train) - len(rest)} images of val"
            return rest, val, sources
        return train, val, sources
    assert train is not None
    if not config.val_every and not config.val_fraction:
        root.notes.append("data.val_fraction is 0, so validation is on the training images.")
        return train, train, {**sources, "val": "the training images"}
    if config.val_every:
        held = hold_out_every(kind.strata(train), config.val_every)
    else:
        held = hold_out_fraction(kind.strata(train), config.val_fraction, seed)
    if not held.any():
        raise DataError(
            f"{config.root} has too few images in each class to hold any out for validation.",
            "Add images, or give the data a validation split of its own.",
        )
    sources["val"] = sources["train"] if held.all() else f"a held-out part of {sources['train']}"
    return train.select(~held), train.select(held), sources


def _note_empty_classes(
    counts: Integers | None, classes: tuple[str, ...], unit: str, root: DataRoot
) -> None:
    """They are what labels that count from 1, or a stray line among the names, look like."""
    if counts is not None and (empty := np.flatnonzero(counts == 0).tolist()):
        root.notes.append(
            f"{len(empty)} of the {len(classes)} classes have no training {unit}, such as "
            f"{abridged([f'label {label} ({classes[label]})' for label in empty], 3)}. "
            f"Labels count from 0, and label 0 is {classes[0]!r}."
        )


def _inventory(
    root: DataRoot, collection: Collection, sources: dict[str, str], is_check: bool
) -> Inventory:
    splits = [split for split in (collection.train, collection.val) if split]
    for split in splits:
        root.use(files_of(split))
    if root.config.root is None or root.file:
        return Inventory(sources, (), tuple(root.notes))
    if not is_check and sum(map(len, splits)) > _MOST_IMAGES_TO_TAKE_STOCK:
        reason = "In data this large, only `unitrain check-data` counts what is left out."
        reason += f" Among it: {known}." if (known := root.uncounted()) else ""
        return Inventory(sources, (), (*root.notes, reason))
    if (
        len(splits) == 2
        and not root.train_holds_val
        and (shared := sorted(set(files_of(splits[1])).intersection(files_of(splits[0]))))
    ):
        root.notes.append(
            f"{len(shared)} image file(s) are in both splits, such as {shared[0]}. "
            "Validation on training images flatters a model."
        )
    return Inventory(sources, root.left_out(), tuple(root.notes))


def _fingerprint(train: Examples, val: Examples, classes: tuple[str, ...]) -> str:
    digest = hashlib.sha256(ascii((classes, len(train), len(val))).encode())
    for examples in (train, val):
        digest.update(examples.labels.tobytes())
        for chunk in examples.images.content(examples.rows):
            digest.update(chunk)
    return digest.hexdigest()[:32]
