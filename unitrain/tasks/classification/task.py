"""One class for each image."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unitrain.data import Batch, Preprocessing, Sample
from unitrain.data.framework_datasets import to_array
from unitrain.errors import DataError, ShapeError
from unitrain.nn import Module
from unitrain.ops.tensors import Tensor
from unitrain.tasks.class_weights import ClassWeights
from unitrain.tasks.classification.report import Mistake, image_figure, mistake_sections
from unitrain.tasks.classification.scoring import Classifier
from unitrain.tasks.functions import Loss, Metric
from unitrain.tasks.images import ImageTask, stored_preprocessing
from unitrain.tasks.predictions import Predictions
from unitrain.tasks.task import TaskSetup
from unitrain.utils.html import Html


class Classification(Classifier, ImageTask):
    """Samples are `(image, label)` pairs, or dicts with those keys. The model returns logits.

    A label is a class's index, or a vector of probabilities. Without `classes`, there are as
    many as the model has outputs, named by their indices.

    `loss(logits, labels)` takes the place of cross entropy, and `metrics` are reported besides the
    accuracies. Both are as in `Supervised`. `class_weights` has a factor for each class in the
    cross entropy, as in PyTorch.
    """

    registered_name = "classification"
    data_kinds = (
        "sample",
        "fashion_mnist",
        "cifar10",
        "cifar100",
        "folder",
        "list",
        "idx",
        "numpy",
    )
    model_noun, model_role = "classifier", "classifies whole images"

    def __init__(
        self,
        classes: Sequence[str] = (),
        preprocessing: Preprocessing | None = None,
        label_smoothing: float = 0.0,
        *,
        loss: Loss | None = None,
        metrics: Mapping[str, Metric] | None = None,
        class_weights: ClassWeights = None,
    ) -> None:
        super().__init__(classes, label_smoothing, loss, metrics, class_weights)
        self.preprocessing = preprocessing

    def collate(self, samples: Sequence[Sample]) -> Batch:
        try:
            pairs = [(s["image"], s["label"]) if isinstance(s, Mapping) else s for s in samples]
            columns = zip(*pairs, strict=True)
            images, labels = (np.stack([to_array(x) for x in column]) for column in columns)
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"The samples do not make a batch of images and labels ({error!r}).",
                "Each must be (image, label) or a dict with those keys, and all of one shape.",
            ) from None
        return {"image": images, "label": self._checked(labels)}

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        logits = model(inputs["image"])
        # The models of `transformers` name their outputs.
        logits = logits.get("logits", logits) if isinstance(logits, Mapping) else logits
        if not isinstance(logits, Tensor):
            raise ShapeError(
                f"The model returns a {type(logits).__name__}, not a tensor of logits.",
                "Return one tensor, or use the task Supervised for several outputs.",
            )
        return {"logits": logits}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Classification:
        preprocessing = stored_preprocessing(description["preprocessing"])
        task = cls(description["classes"], preprocessing, description["label_smoothing"])
        return task._weighted(description.get("class_weights"))

    @classmethod
    def from_setup(cls, setup: TaskSetup) -> Classification:
        task = cls(setup.classes, setup.preprocessing, setup.label_smoothing)
        return task._weighted(cls._class_weights_of(setup))

    def report_sections(
        self, predictions: Iterable[Predictions], metrics: Mapping[str, Any], available: int
    ) -> list[Html]:
        return mistake_sections(predictions, self.classes, available, self._figure)

    def _figure(self, mistake: Mistake) -> Html:
        return image_figure(mistake, self.classes, self.preprocessing)
