"""What `load_data` and `check_data` leave to each kind of labelled image."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from unitrain.data.config import DataConfig
from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.batch_picture import draw_training_batch
from unitrain.data.images.class_map import settle_classes
from unitrain.data.images.examples import Collection, Complain, Examples, Integers
from unitrain.data.images.formats import read_collection
from unitrain.data.images.image_dataset import (
    AugmentedImageDataset,
    ImageDataset,
    MixedImageDataset,
)
from unitrain.data.images.input_defaults import choose_preprocessing
from unitrain.data.images.masks.coding import MaskCoding
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.root import DataRoot
from unitrain.errors import DataError


@dataclass(frozen=True)
class ImageKind:
    """Images of one class each. Another kind overrides what differs, and joins `KINDS`."""

    config: DataConfig
    mask_coding: MaskCoding | None = None
    """As for `load_data`."""

    unit: ClassVar[str] = "images"
    """What `counts` counts."""

    def read(
        self,
        root: DataRoot,
        classes: Sequence[str] | None,
        num_classes: int | None,
        complain: Complain,
    ) -> tuple[Collection, tuple[str, ...]]:
        """Return the splits and the class names. The arguments are `load_data`'s."""
        collection = read_collection(root, complain)
        collection, names = settle_classes(collection, classes, num_classes, complain)
        if len(names) < 2:
            raise DataError(
                f"{root.given} has {len(names)} class(es), {list(names)}, and two are needed.",
                "Point data.root at the folder that holds the class folders, or check the labels.",
            )
        return collection, names

    def strata(self, examples: Examples) -> Integers:
        """A number for each image. Validation is held out within each such group."""
        return examples.labels

    def preprocessing(self, of_weights: Preprocessing | None, examples: Examples) -> Preprocessing:
        return choose_preprocessing(self.config, of_weights, examples)

    def evaluation_set(
        self, examples: Examples, preprocessing: Preprocessing, classes: Sequence[str]
    ) -> ImageDataset:
        return ImageDataset(examples, preprocessing, self.config.on_error == "skip")

    def training_set(
        self, examples: Examples, preprocessing: Preprocessing, classes: Sequence[str]
    ) -> ImageDataset:
        augment, cached = self.config.augment, self.config.cache
        arguments = examples, preprocessing, self.config.on_error == "skip", augment
        if augment.mixup or augment.cutmix:
            return MixedImageDataset(*arguments, len(classes), cached=cached)
        if augment != AugmentConfig():
            return AugmentedImageDataset(*arguments, cached=cached)
        # Spares the loader a random generator for each sample, which costs as much as an image.
        return self.evaluation_set(examples, preprocessing, classes)

    def counts(self, examples: Examples, num_classes: int) -> Integers | None:
        """How many `unit` each class has, or None if only `checked_counts` can tell."""
        return np.bincount(examples.labels, minlength=num_classes)

    def checked_counts(self, examples: Examples, num_classes: int) -> Integers:
        """The same for check-data, which has time to read files."""
        counts = self.counts(examples, num_classes)
        assert counts is not None
        return counts

    def inspect(self, examples: Examples, row: int) -> bytes:
        """For check-data: a digest of an image's pixels, or a `DataError`. Workers call this."""
        image = examples.images.read(row)
        return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()

    def draw(self, dataset: ImageDataset, classes: Sequence[str], seed: int, path: Path) -> None:
        draw_training_batch(dataset, classes, seed, path)
