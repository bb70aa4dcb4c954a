"""Images with boxes, for `load_data` and `check_data`."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from unitrain.data.images.annotations import AnnotatedImages
from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.box_classes import settle_box_classes
from unitrain.data.images.box_dataset import AugmentedBoxDataset, BoxDataset
from unitrain.data.images.examples import Collection, Complain, Examples, Integers
from unitrain.data.images.formats import read_box_collection
from unitrain.data.images.image_dataset import ImageDataset
from unitrain.data.images.kind import ImageKind
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.root import DataRoot


class BoxKind(ImageKind):
    unit = "boxes"

    def read(
        self,
        root: DataRoot,
        classes: Sequence[str] | None,
        num_classes: int | None,
        complain: Complain,
    ) -> tuple[Collection, tuple[str, ...]]:
        found = read_box_collection(root, classes is None, complain)
        for split in filter(None, (found.train, found.val)):
            root.flaws += split.annotations.flaws
        root.flaws_summary = "box(es) are left out or cut"
        return settle_box_classes(found, classes, num_classes)

    def strata(self, examples: Examples) -> Integers:
        """An image with boxes is of no one class, so all of them are divided as one."""
        return np.zeros_like(examples.labels)

    def evaluation_set(
        self, examples: Examples, preprocessing: Preprocessing, classes: Sequence[str]
    ) -> ImageDataset:
        return BoxDataset(examples, preprocessing, self.config.on_error == "skip")

    def training_set(
        self, examples: Examples, preprocessing: Preprocessing, classes: Sequence[str]
    ) -> ImageDataset:
        config, skip = self.config, self.config.on_error == "skip"
        if config.augment == AugmentConfig():
            return self.evaluation_set(examples, preprocessing, classes)
        return AugmentedBoxDataset(
            examples, preprocessing, skip, config.augment, cached=config.cache
        )

    def counts(self, examples: Examples, num_classes: int) -> Integers:
        labels = cast(AnnotatedImages, examples.images).box_labels(examples.rows)
        return np.bincount(labels, minlength=num_classes)
