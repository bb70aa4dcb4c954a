"""Labelled images as datasets of `{"image": float32 CHW, "label": ...}`."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image

from unitrain.data.augment import augment
from unitrain.data.config import AugmentConfig
from unitrain.data.dataset import Sample, SkippableError
from unitrain.data.decode import UnreadableImageError
from unitrain.data.examples import Examples
from unitrain.data.mixing import mix
from unitrain.data.preprocessing import Preprocessing
from unitrain.errors import DataError


@dataclass(frozen=True)
class ImageDataset:
    examples: Examples
    preprocessing: Preprocessing
    skip_unreadable: bool

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Sample:
        image = self.preprocessing(self._read(index))
        return {"image": image, "label": int(self.examples.labels[index])}

    def _read(self, index: int) -> Image.Image:
        images, row = self.examples.images, int(self.examples.rows[index])
        try:
            return images.read(row)
        except UnreadableImageError as error:
            if self.skip_unreadable:
                raise SkippableError(error.file, error.reason) from error
            raise DataError(
                f"{images.name(row)} cannot be read: {error.reason}.",
                "Repair it, or set data.on_error=skip to go on without it. "
                "`unitrain check-data` lists every such file.",
            ) from error


@dataclass(frozen=True)
class AugmentedImageDataset(ImageDataset):
    config: AugmentConfig

    def augmented(self, index: int, random: Generator) -> Sample:
        image = augment(self._read(index), self.config, self.preprocessing, random)
        return {"image": image, "label": int(self.examples.labels[index])}


@dataclass(frozen=True)
class MixedImageDataset(AugmentedImageDataset):
    """Every training sample has a vector of class probabilities as its label."""

    num_classes: int

    def mixed(self, sample: Sample, partner: Sample, random: Generator) -> Sample:
        image, partner_share = mix(sample["image"], partner["image"], self.config, random)
        label = np.zeros(self.num_classes, np.float32)
        label[sample["label"]] += 1 - partner_share
        label[partner["label"]] += partner_share
        return {"image": image, "label": label}
