"""Annotated images as datasets of `{"image", "boxes", "labels"}`, for detection."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.random import Generator

from unitrain.data.dataset import Sample
from unitrain.data.images.annotations import CROWD, DIFFICULT, PLAIN, AnnotatedImages
from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.box_augment import MOSAIC_TILES, Scene, augment_scenes
from unitrain.data.images.decode import opencv
from unitrain.data.images.image_dataset import ImageDataset


@dataclass(frozen=True)
class BoxDataset(ImageDataset):
    @property
    def images(self) -> AnnotatedImages:
        return cast(AnnotatedImages, self.examples.images)

    @property
    def labels(self) -> None:
        """An image with boxes is of no one class."""

    def most_boxes(self) -> int:
        """No sample has more."""
        return self.images.most_boxes()

    def __getitem__(self, index: int) -> Sample:
        image, row = self._read(index, self.images.read), int(self.examples.rows[index])
        frame, boxes = self.preprocessing.frame(image.size), self.images.boxes(row)
        return {
            "image": self.preprocessing(image),
            "boxes": frame.from_fractions(boxes.corners),
            "labels": boxes.labels,
            "crowd": boxes.kinds == CROWD,
            "difficult": boxes.kinds == DIFFICULT,
            "frame": frame,
            "row": row,
        }


@dataclass(frozen=True)
class AugmentedBoxDataset(BoxDataset):
    config: AugmentConfig

    def most_boxes(self) -> int:
        return super().most_boxes() * (MOSAIC_TILES if self.config.mosaic else 1)

    def augmented(self, index: int, random: Generator) -> Sample:
        # Partners come from the whole set, so they do not depend on how a batch is shared out.
        count = MOSAIC_TILES - 1 if random.random() < self.config.mosaic else 0
        indices = random.permutation([index, *random.integers(len(self), size=count)]).tolist()
        scenes = [self._scene(each) for each in indices]
        pixels, boxes, labels = augment_scenes(scenes, self.preprocessing.size, self.config, random)
        return {"image": self.preprocessing.normalise(pixels), "boxes": boxes, "labels": labels}

    def _scene(self, index: int) -> Scene:
        """The image at the scale that evaluation gives it, with the boxes that are trained on."""
        cv2, (pixels, size) = opencv(), self._photo(index, min(self.preprocessing.size))
        frame = self.preprocessing.frame(size)._replace(left=0, top=0)
        # Averaging is slower, and only a strong shrink needs it.
        method = cv2.INTER_AREA if len(pixels) > 2 * frame.height else cv2.INTER_LINEAR_EXACT
        pixels = cv2.resize(pixels, (frame.width, frame.height), interpolation=method)
        if (pixels.ndim == 3) != (self.preprocessing.channels == 3):
            to_grey = pixels.ndim == 3
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if to_grey else cv2.COLOR_GRAY2RGB)
        corners, labels, kinds = self.images.boxes(int(self.examples.rows[index]))
        plain = kinds == PLAIN
        return Scene(np.asarray(pixels), frame.from_fractions(corners[plain]), labels[plain])
