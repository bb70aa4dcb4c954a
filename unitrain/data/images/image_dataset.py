"""Labelled images as datasets of `{"image": float32 CHW, "label": ...}`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from unitrain.data.dataset import Sample, SkippableError
from unitrain.data.images.augment import Augmentation, side_needed
from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.decode import Photo, Pixels, UnreadableImageError
from unitrain.data.images.examples import Examples
from unitrain.data.images.jpeg import RowsNeeded
from unitrain.data.images.mixing import mix
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.errors import DataError

T = TypeVar("T")


@dataclass(frozen=True)
class ImageDataset:
    examples: Examples
    preprocessing: Preprocessing
    skip_unreadable: bool
    cached: bool = field(default=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Sample:
        image = self.preprocessing(self._read(index, self.examples.images.read))
        return {"image": image, "label": int(self.examples.labels[index])}

    @property
    def labels(self) -> NDArray[Any] | None:
        return self.examples.labels

    def name_of(self, index: int) -> str:
        """Where a user finds a sample."""
        return self.examples.images.name(int(self.examples.rows[index]))

    def _photo(
        self, index: int, least_side: int | None, rows_needed: RowsNeeded | None = None
    ) -> Photo:
        read = self.examples.images.read_photo
        return self._read(index, lambda row: read(row, least_side, self.cached, rows_needed))

    def _read(self, index: int, read: Callable[[int], T]) -> T:
        images, row = self.examples.images, int(self.examples.rows[index])
        try:
            return read(row)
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

    @property
    def augmented_shape(self) -> tuple[int, ...]:
        return self.preprocessing.input_shape

    def augmented(
        self, index: int, random: Generator, out: NDArray[np.float32] | None = None
    ) -> Sample:
        augmentation = Augmentation(self.config, self.preprocessing, random)
        source: Image.Image | Pixels
        if self.config.crop == "random_resized":
            least_side = side_needed(self.config, self.preprocessing)
            source = self._photo(index, least_side, augmentation.rows_needed).pixels
        else:
            source = self._read(index, self.examples.images.read)
        image = augmentation.apply(source, out)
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
