"""One class for each image."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unitrain.data import Batch, Preprocessing, Sample
from unitrain.errors import DataError
from unitrain.nn import Module
from unitrain.ops.tensors import Tensor
from unitrain.tasks.class_weights import ClassWeights
from unitrain.tasks.classification.report import Mistake, image_figure, mistake_sections
from unitrain.tasks.classification.scoring import Classifier
from unitrain.tasks.functions import Loss, Metric
from unitrain.tasks.images import ImageTask, images_and_labels, stored_preprocessing
from unitrain.tasks.logits import logits_of
from unitrain.tasks.predictions import Predictions
from unitrain.tasks.task import TaskSetup
from unitrain.utils.html import Html


class Classification(Classifier, ImageTask):
    """Image classification, with one class for each image.

    Samples are `(image, label)` pairs, or dicts with those keys. The model returns logits.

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
        "table",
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
        keys = samples[0] if isinstance(samples[0], Mapping) else ()
        if "labels" in keys and "label" not in keys:
            raise DataError(
                "The samples have several labels, and this model gives an image one class.",
                "Use data with one label for each image, or train a model on this data.",
            )
        images, labels = images_and_labels(samples, "label")
        return {"image": images, "label": self._checked(labels)}

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"logits": logits_of(model(inputs["image"]))}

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
