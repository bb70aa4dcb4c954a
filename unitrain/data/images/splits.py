"""From a config to the training and validation datasets."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from unitrain.data.config import AugmentConfig, DataConfig
from unitrain.data.images.box_classes import settle_box_classes
from unitrain.data.images.box_dataset import AugmentedBoxDataset, BoxDataset
from unitrain.data.images.class_map import settle_classes
from unitrain.data.images.examples import Collection, Complain, Examples
from unitrain.data.images.formats import read_box_collection, read_collection
from unitrain.data.images.image_dataset import (
    AugmentedImageDataset,
    ImageDataset,
    MixedImageDataset,
)
from unitrain.data.images.input_defaults import choose_preprocessing
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.selection import balanced_subset, hold_out_every, hold_out_fraction
from unitrain.errors import ConfigError, DataError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splits:
    train: ImageDataset
    """Empty if the data has only a validation split."""
    val: ImageDataset
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    fingerprint: str
    """A digest of the images, labels and split, which stays the same when the data is moved."""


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
) -> Splits:
    """Read the data's index and check its labels. Images are decoded when they are loaded.

    Args:
        config: Which data, and how to transform it.
        seed: Splits data that has no validation split.
        preprocessing: That of pretrained weights. It supplies what `config` leaves unset.
        classes: A trained model's classes. Labels are renumbered to follow them by name.
        num_classes: The number of classes, if it is not to be counted from the data.
        complain: Takes each bad line or label. If it returns, that entry is left out.
    """
    if config.is_text:
        raise ConfigError(
            f"data={config.name} is text, and load_data and check_data read images.",
            "Call load_text_data or check_text_data of unitrain.data.text, with a tokenizer.",
        )
    flaws: list[DataError] = []
    if config.has_boxes:
        found = read_box_collection(config, classes is None, complain)
        flaws = [
            flaw for split in (found.train, found.val) if split for flaw in split.annotations.flaws
        ]
        collection, names = settle_box_classes(found, classes, num_classes)
    else:
        collection = read_collection(config, complain)
        collection, names = settle_classes(collection, classes, num_classes, complain)
        _require_two_classes(names, config)
    if flaws and complain is _stop:
        logger.warning(
            "%d box(es) are left out or cut; `unitrain check-data` lists them. The first is in %s",
            *(len(flaws), flaws[0].cause),
        )
    else:
        for flaw in flaws:
            complain(flaw)
    train, val = _split(collection, config, seed)
    if train and classes is None and not config.has_boxes:
        _warn_of_empty_classes(train, names)
    if config.limit:
        train, val = (
            each.select(balanced_subset(each.labels, config.limit)) for each in (train, val)
        )
    preprocessing = choose_preprocessing(config, preprocessing, train or val)
    unchanged = BoxDataset if config.has_boxes else ImageDataset
    return Splits(
        train=_training_set(train, preprocessing, config, len(names)),
        val=unchanged(val, preprocessing, skip_unreadable=config.on_error == "skip"),
        classes=names,
        preprocessing=preprocessing,
        fingerprint=_fingerprint(train, val, names),
    )


def _require_two_classes(names: tuple[str, ...], config: DataConfig) -> None:
    if len(names) < 2:
        raise DataError(
            f"{config.root} has {len(names)} class(es), {list(names)}, and two are needed.",
            "Point data.root at the folder that holds the class folders, or check the labels.",
        )


def _split(collection: Collection, config: DataConfig, seed: int) -> tuple[Examples, Examples]:
    train, val = collection.train, collection.val
    if val is not None:
        if config.val_every:
            logger.warning("data.val_every has no effect: the data has a validation split.")
        return val.select(np.zeros(len(val), bool)) if train is None else train, val
    assert train is not None
    if not config.val_every and not config.val_fraction:
        logger.warning("data.val_fraction is 0, so validation is on the training images.")
        return train, train
    # An image with boxes is of no one class, so all of them are divided as one.
    pool = np.zeros_like(train.labels) if config.has_boxes else train.labels
    if config.val_every:
        held = hold_out_every(pool, config.val_every)
    else:
        held = hold_out_fraction(pool, config.val_fraction, seed)
    train, val = train.select(~held), train.select(held)
    if not val:
        raise DataError(
            f"{config.root} has too few images in each class to hold any out for validation.",
            "Add images, or give the data a validation split of its own.",
        )
    logger.info("Holding out %d of %d images for validation.", len(val), len(train) + len(val))
    return train, val


def _warn_of_empty_classes(train: Examples, classes: tuple[str, ...]) -> None:
    """They are what labels that count from 1, or a stray line among the names, look like."""
    if empty := np.flatnonzero(np.bincount(train.labels, minlength=len(classes)) == 0).tolist():
        logger.warning(
            "%d of the %d classes have no training images, such as label %d (%s). "
            "Labels count from 0, and label 0 is %r.",
            *(len(empty), len(classes), empty[0], classes[empty[0]], classes[0]),
        )


def _training_set(
    examples: Examples, preprocessing: Preprocessing, config: DataConfig, num_classes: int
) -> ImageDataset:
    skip, augment, cached = config.on_error == "skip", config.augment, config.cache
    if config.has_boxes:
        if augment == AugmentConfig():
            return BoxDataset(examples, preprocessing, skip)
        return AugmentedBoxDataset(examples, preprocessing, skip, augment, cached=cached)
    if augment.mixup or augment.cutmix:
        return MixedImageDataset(examples, preprocessing, skip, augment, num_classes, cached=cached)
    if augment != AugmentConfig():
        return AugmentedImageDataset(examples, preprocessing, skip, augment, cached=cached)
    # Spares the loader a random generator for each sample, which costs as much as a small image.
    return ImageDataset(examples, preprocessing, skip)


def _fingerprint(train: Examples, val: Examples, classes: tuple[str, ...]) -> str:
    digest = hashlib.sha256(ascii((classes, len(train), len(val))).encode())
    for examples in (train, val):
        digest.update(examples.labels.tobytes())
        for chunk in examples.images.content(examples.rows):
            digest.update(chunk)
    return digest.hexdigest()[:32]
