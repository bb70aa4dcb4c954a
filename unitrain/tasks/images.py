"""What the tasks on images share."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unitrain.data import Preprocessing, Sample, decode_image
from unitrain.data.framework_datasets import to_array
from unitrain.data.images.decode import UnreadableImageError
from unitrain.data.images.drawing import draw_boxes, legible_name
from unitrain.data.images.files import image_files
from unitrain.data.preallocation import stack_images
from unitrain.errors import CheckpointError, DataError
from unitrain.ops.spec import Array
from unitrain.tasks.predictions import PredictInput, Prediction
from unitrain.tasks.task import Task


class ImageTask(Task):
    inputs: tuple[str, ...] = ("image",)
    inputs_noun = "images"
    classes: tuple[str, ...]
    preprocessing: Preprocessing | None

    def describe(self) -> dict[str, Any]:
        preprocessing = self.preprocessing and self.preprocessing.to_json()
        return {**super().describe(), "classes": list(self.classes), "preprocessing": preprocessing}

    def data_arguments(self) -> dict[str, Any]:
        return {"classes": self.classes, "preprocessing": self.preprocessing}

    def require_predictable(self) -> None:
        if self.preprocessing is None:
            raise CheckpointError(
                "The model does not say how an image becomes its input.",
                f"Train it with task={type(self).__name__}(classes, preprocessing).",
            )

    def read_predict_inputs(self, path: Path) -> Iterator[PredictInput | Prediction]:
        assert self.preprocessing is not None
        for file in image_files(path):
            try:
                image = decode_image(file, self.preprocessing.value_range)
            except UnreadableImageError as error:
                yield Prediction(file, error=error.reason)
            else:
                yield from self.image_inputs(file, image)

    def image_inputs(self, file: Path, image: Image.Image) -> Iterator[PredictInput]:
        """Yield the model's inputs for one decoded image: itself, or its tiles."""
        assert self.preprocessing is not None
        frame = self.preprocessing.frame(image.size)
        yield PredictInput(file, {"image": self.preprocessing(image)}, context=frame)

    def draw_prediction(self, prediction: Prediction) -> Image.Image:
        boxes = [
            (box.xyxy, box.index, f"{legible_name(box.index, self.classes)} {box.score:.2f}")
            for box in prediction.boxes or ()
        ]
        assert self.preprocessing is not None
        image = decode_image(prediction.file, self.preprocessing.value_range)
        return draw_boxes(image, reversed(boxes))


def images_and_labels(samples: Sequence[Sample], key: str) -> tuple[Array, Array]:
    try:
        pairs = [(s["image"], s[key]) if isinstance(s, Mapping) else s for s in samples]
        images, labels = ([to_array(x) for x in xs] for xs in zip(*pairs, strict=True))
        return stack_images(images, samples), np.stack(labels)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"The samples do not make a batch of images and labels ({error!r}).",
            f"Each must be (image, {key}) or a dict with those keys, and all of one shape.",
        ) from None


def stored_preprocessing(fields: Any) -> Preprocessing | None:
    return Preprocessing.from_json(fields) if fields else None
