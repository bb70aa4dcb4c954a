"""Images with masks as datasets of `{"image", "mask"}`: tiles, and random crops."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
from numpy.random import Generator
from PIL import Image

from unitrain.data.dataset import Sample
from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.examples import Integers
from unitrain.data.images.image_dataset import ImageDataset
from unitrain.data.images.masks.augment import augment_pair
from unitrain.data.images.masks.images import (
    MEMORY_CACHE_BYTES,
    Decoded,
    DecodedCache,
    MaskedImages,
    decoded_on_disk,
)
from unitrain.data.images.masks.tiles import tile_count, tile_of


@dataclass(frozen=True)
class MaskDataset(ImageDataset):
    """The tiles of each image in turn. A pixel is ignored in all but the tile that owns it."""

    _cache: DecodedCache = field(default_factory=DecodedCache, init=False, compare=False)
    # Tiles come image by image, so only the last image is kept.
    _cache_bytes: ClassVar[int] = 0

    @property
    def images(self) -> MaskedImages:
        return cast(MaskedImages, self.examples.images)

    @property
    def labels(self) -> None:
        """An image with a mask is of no one class."""

    def class_pixels(self) -> Integers:
        return np.asarray(self.images.class_pixels[self.examples.rows].sum(0, np.int64))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Sample:
        place, number = self._locate(index)
        pixels, labels = self._decoded(place)
        tile = tile_of((labels.shape[1], labels.shape[0]), self.preprocessing, number)
        sample = {"image": tile.input(pixels), "mask": tile.target(labels), "tile": number}
        return sample if self.preprocessing.resize == "tile" else {**sample, "full_mask": labels}

    def name_of(self, index: int) -> str:
        return super().name_of(self._locate(index)[0])

    def _sample_count(self, size: tuple[int, int]) -> int:
        return tile_count(size, self.preprocessing)

    @cached_property
    def _starts(self) -> Integers:
        sizes = self.images.sizes[self.examples.rows].tolist()
        return np.cumsum([0, *(self._sample_count((w, h)) for w, h in sizes)])

    def _locate(self, index: int) -> tuple[int, int]:
        """Return the place of a sample's image, and which of that image's samples it is."""
        index = range(len(self))[index]
        place = int(np.searchsorted(self._starts, index, "right")) - 1
        return place, index - int(self._starts[place])

    def _decoded(self, place: int) -> Decoded:
        def read(row: int) -> Decoded:
            if self.cached:
                return decoded_on_disk(self.images, row, self.preprocessing)
            return self._cache.get(self.images, row, self.preprocessing, self._cache_bytes)

        return self._read(place, read)


@dataclass(frozen=True)
class AugmentedMaskDataset(MaskDataset):
    """An epoch has as many random crops of an image as its area holds, and at least one."""

    config: AugmentConfig
    _cache_bytes: ClassVar[int] = MEMORY_CACHE_BYTES

    def augmented(self, index: int, random: Generator) -> Sample:
        pixels, labels = self._decoded(self._locate(index)[0])
        if self.preprocessing.resize != "tile":
            labels = tile_of((labels.shape[1], labels.shape[0]), self.preprocessing).target(labels)
            pixels = np.asarray(self.preprocessing.fit(Image.fromarray(pixels)))
        image, mask = augment_pair(pixels, labels, self.preprocessing, self.config, random)
        return {"image": image, "mask": mask}

    def _sample_count(self, size: tuple[int, int]) -> int:
        crops = round(np.prod(size) / np.prod(self.preprocessing.size))
        return min(max(crops, 1), super()._sample_count(size))
