"""One class for each image."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.data import Batch, Preprocessing, Sample
from unitrain.data.framework_datasets import to_array
from unitrain.errors import DataError, ShapeError, require
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.functions import Loss, Metric, Metrics, name_of, sum_and_count
from unitrain.tasks.task import Tally, Task

_NAME = "classification"


class Classification(Task):
    """Samples are `(image, label)` pairs, or dicts with those keys. The model returns logits.

    A label is a class's index, or a vector of probabilities. Without `classes`, there are as
    many as the model has outputs, named by their indices.

    `loss(logits, labels)` takes the place of cross entropy, and `metrics` are reported besides the
    accuracies. Both are as in `Supervised`.
    """

    inputs = ("image",)

    def __init__(
        self,
        classes: Sequence[str] = (),
        preprocessing: Preprocessing | None = None,
        label_smoothing: float = 0.0,
        *,
        loss: Loss | None = None,
        metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        require(0 <= label_smoothing < 1, "train.label_smoothing", label_smoothing, "0 to below 1")
        if loss is not None:
            require(callable(loss), "The task's loss", repr(loss), "a function of tensors")
            expected = "0 with a loss of your own, which can smooth the labels itself"
            require(not label_smoothing, "train.label_smoothing", label_smoothing, expected)
        self._loss = loss
        self._metrics = Metrics(metrics or {}, taken=("top1", "top5", "per_class"))
        self.classes = tuple(classes)
        self.preprocessing = preprocessing
        self.label_smoothing = label_smoothing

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

    def _checked(self, labels: Array) -> Array:
        if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "fiub":
            return labels.astype(np.float32)
        if labels.dtype.kind not in "iub" or labels.size != len(labels):
            raise DataError(
                f"A label is {labels[0]!r}, neither a class's index nor a vector of probabilities.",
                "Give integer labels, counting from 0. For regression, use the task Supervised.",
            )
        count = len(self.classes)
        for label in (labels.min(), labels.max()):
            if count and not 0 <= label < count:
                raise DataError(
                    f"A sample has label {label}, but the model has {count} outputs.",
                    f"Number the labels from 0 to {count - 1}, or give the model more outputs.",
                )
        return labels.reshape(-1).astype(np.int32)

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        logits = model(inputs["image"])
        if not isinstance(logits, Tensor):
            raise ShapeError(
                f"The model returns a {type(logits).__name__}, not a tensor of logits.",
                "Return one tensor, or use the task Supervised for several outputs.",
            )
        return {"logits": logits}

    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        logits = outputs["logits"]
        if self._loss is not None:
            return sum_and_count(self._loss(logits, batch["label"]), len(logits))
        return ops.cross_entropy(logits, batch["label"], self.label_smoothing, "sum"), len(logits)

    def prepare(self, outputs: Mapping[str, Array]) -> None:
        shape = outputs["logits"].shape
        if len(shape) != 2 or (self.classes and shape[1] != len(self.classes)):
            raise ShapeError(
                f"The model returns shape {shape}, not (batch, {len(self.classes) or 'classes'}).",
                "End it with a Linear layer that has one output for each class.",
            )
        self.classes = self.classes or tuple(map(str, range(shape[1])))

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> dict[str, Tally]:
        logits, labels = outputs["logits"], batch["label"]
        labels = labels.argmax(1) if labels.ndim == 2 else labels
        # A stable sort gives a tie to the lower index, as argmax does.
        hits = np.argsort(-logits, axis=1, kind="stable")[:, :5] == labels[:, None]
        rows = {"seen": labels, "top1": labels[hits[:, 0]], "top5": labels[hits.any(1)]}
        counts = {name: np.bincount(row, minlength=logits.shape[1]) for name, row in rows.items()}
        return {**counts, **self._metrics.tally(outputs, [batch["label"]])}

    def metrics(self, tallies: Mapping[str, Any]) -> dict[str, Any]:
        seen, right = tallies["seen"], tallies["top1"]
        return {
            "top1": float(right.sum() / seen.sum()),
            "top5": float(tallies["top5"].sum() / seen.sum()),
            "per_class": [float(r / n) if n else None for r, n in zip(right, seen, strict=True)],
            **self._metrics.measure(tallies, operator.itemgetter("logits")),
        }

    def score(self, metrics: Mapping[str, Any]) -> float:
        return float(metrics["top1"])

    def describe(self) -> dict[str, Any]:
        return {
            "name": _NAME,
            "classes": list(self.classes),
            "preprocessing": self.preprocessing and self.preprocessing.to_json(),
            "label_smoothing": self.label_smoothing,
            **({} if self._loss is None else {"loss": name_of(self._loss)}),
        }

    @staticmethod
    def describes(description: Mapping[str, Any]) -> bool:
        return description.get("name") == _NAME

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Classification:
        preprocessing = description["preprocessing"]
        return cls(
            description["classes"],
            preprocessing and Preprocessing.from_json(preprocessing),
            description["label_smoothing"],
        )
