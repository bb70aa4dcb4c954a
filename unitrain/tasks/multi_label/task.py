"""Any number of classes for each image."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unitrain import ops
from unitrain.data import Batch, Dataset, Preprocessing, Sample
from unitrain.data.dataset import class_counts
from unitrain.errors import DataError, require
from unitrain.models import Weights
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.class_weights import ClassWeights, checked_class_weights, resolve_class_weights
from unitrain.tasks.images import ImageTask, images_and_labels, stored_preprocessing
from unitrain.tasks.logits import classes_of, logits_of
from unitrain.tasks.multi_label.config import MultiLabelConfig
from unitrain.tasks.multi_label.report import label_sections
from unitrain.tasks.multi_label.scoring import multi_label_metrics, probabilities
from unitrain.tasks.predictions import PredictInput, Prediction, Predictions, PredictOptions, Score
from unitrain.tasks.task import Tallies, Tally, TaskSetup
from unitrain.utils.html import Html

_PROBLEM_TYPE = "multi_label_classification"
"""What `transformers` calls it in config.json."""


class MultiLabelClassification(ImageTask):
    """Image classification, with any number of classes for each image.

    Samples are `(image, labels)` pairs, or dicts with those keys. The model returns logits.

    `labels` has a 0 or a 1 for each class. The loss is the binary cross entropy, averaged over
    samples and classes. `class_weights` scales each class's positives, as PyTorch's `pos_weight`.
    """

    registered_name = "multi_label"
    settings_schema = MultiLabelConfig
    data_kinds = ("table", "folder", "list")
    predict_options = ("top_k",)
    takes_class_weights = True
    model_noun, model_role = "multi-label classifier", "labels whole images"

    def __init__(
        self,
        classes: Sequence[str] = (),
        preprocessing: Preprocessing | None = None,
        label_smoothing: float = 0.0,
        *,
        threshold: float = MultiLabelConfig.threshold,
        class_weights: ClassWeights = None,
    ) -> None:
        require(0 <= label_smoothing < 1, "train.label_smoothing", label_smoothing, "0 to below 1")
        self.classes, self.preprocessing = tuple(classes), preprocessing
        self.label_smoothing, self.config = label_smoothing, MultiLabelConfig(threshold)
        self.class_weights = checked_class_weights(class_weights, self.classes)

    def collate(self, samples: Sequence[Sample]) -> Batch:
        has_one_class = isinstance(samples[0], Mapping) and "labels" not in samples[0]
        images, labels = images_and_labels(samples, "label" if has_one_class else "labels")
        if has_one_class and labels.ndim == 1 and np.isin(labels, range(len(self.classes))).all():
            labels = labels[:, None] == np.arange(len(self.classes))
        is_valid = labels.ndim == 2 and len(self.classes) in (0, labels.shape[1])
        if not (
            is_valid and labels.dtype.kind in "fiub" and 0 <= labels.min() <= labels.max() <= 1
        ):
            raise DataError(
                f"The labels of a batch are {labels.tolist()!r:.60}.",
                "Give each sample a row with a 0 or a 1 for each of the model's classes.",
            )
        return {"image": images, "labels": labels.astype(np.float32)}

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"logits": logits_of(model(inputs["image"]))}

    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        logits, targets = outputs["logits"], self._smoothed(batch["labels"])
        weights = self.class_weights
        total = ops.binary_cross_entropy_with_logits(logits, targets, "sum", pos_weight=weights)
        return total, logits.size

    def _smoothed(self, labels: Any) -> Any:
        share = self.label_smoothing
        return labels * (1 - share) + share / 2 if share else labels

    def prepare(self, outputs: Mapping[str, Array]) -> None:
        self.classes = classes_of(outputs["logits"], self.classes)
        checked_class_weights(self.class_weights, self.classes)

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> dict[str, Tally]:
        return {"logits": [np.array(outputs["logits"])], "truth": [batch["labels"] >= 0.5]}

    def metrics(self, tallies: Tallies) -> dict[str, Any]:
        logits, truth = (np.concatenate(tallies[name]) for name in ("logits", "truth"))
        return multi_label_metrics(logits, truth, self.classes, self.config.threshold)

    def score(self, metrics: Mapping[str, Any]) -> float:
        return float(metrics["map"])

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            "problem_type": _PROBLEM_TYPE,
            "threshold": self.config.threshold,
            "label_smoothing": self.label_smoothing,
            "class_weights": self.class_weights and list(self.class_weights),
        }

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> MultiLabelClassification:
        own = {key: description[key] for key in ("label_smoothing", "threshold", "class_weights")}
        return cls(
            description["classes"], stored_preprocessing(description["preprocessing"]), **own
        )

    @classmethod
    def takes_over(cls, usual: str, train: Dataset | None, weights: Weights | None) -> bool:
        if usual != "classification":
            return False
        if train is not None or weights is None:
            return getattr(train, "multi_label", False) is True
        return (weights.task or weights.config).get("problem_type") == _PROBLEM_TYPE

    @classmethod
    def from_setup(cls, setup: TaskSetup) -> MultiLabelClassification:
        def negatives_per_positive(counts: ArrayLike) -> tuple[float, ...]:
            positives, total = np.maximum(counts, 1), len(setup.train or ())
            return tuple((np.maximum(total - positives, 1) / positives).tolist())

        counts = functools.partial(class_counts, setup.train)
        return cls(
            setup.classes,
            setup.preprocessing,
            setup.label_smoothing,
            threshold=setup.settings.threshold,
            class_weights=resolve_class_weights(
                setup.class_weights, setup.classes, counts, negatives_per_positive
            ),
        )

    def with_stated_settings(self, stated: Mapping[str, Any]) -> MultiLabelClassification:
        task = copy.copy(self)
        task.config = dataclasses.replace(self.config, **stated)
        return task

    def make_prediction(
        self, sample: PredictInput, outputs: Mapping[str, Array], options: PredictOptions
    ) -> Prediction:
        scores = probabilities(outputs["logits"])
        count = int((scores >= self.config.threshold).sum())
        best = np.argsort(-outputs["logits"], kind="stable")[: max(count, options.top_k)].tolist()
        ranked = tuple(Score(index, self.classes[index], float(scores[index])) for index in best)
        return Prediction(sample.file, ranked[: options.top_k], labels=ranked[:count])

    def report_sections(
        self, predictions: Iterable[Predictions], metrics: Mapping[str, Any], available: int
    ) -> list[Html]:
        return label_sections(predictions, self, self.config.threshold)

    def sanity_least_loss(self, batch: Batch) -> float:
        """Smoothed or mixed labels keep the loss above their own entropy."""
        targets = self._smoothed(batch["labels"])
        parts = np.stack([targets * np.array(self.class_weights or 1), 1 - targets])
        best = parts / np.maximum(parts.sum(0), 1e-30)
        return float(-(parts * np.log(np.maximum(best, 1e-30))).sum(0).mean())
