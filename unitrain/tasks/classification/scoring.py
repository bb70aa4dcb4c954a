"""The loss, the accuracies and the predictions of a classifier, whatever its input is."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from unitrain import ops
from unitrain.data import Batch
from unitrain.data.dataset import class_counts
from unitrain.errors import DataError, require
from unitrain.graph.executor import on_host
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.class_table import BY_CLASS, by_class, macro_mean, precision_recall_f1
from unitrain.tasks.class_weights import ClassWeights, checked_class_weights, resolve_class_weights
from unitrain.tasks.functions import Loss, Metric, Metrics, name_of, sum_and_count
from unitrain.tasks.logits import classes_of
from unitrain.tasks.predictions import PredictInput, Prediction, PredictOptions, Score
from unitrain.tasks.task import Tallies, Tally, Task, TaskSetup, overrides

T = TypeVar("T", bound="Classifier")


class Classifier(Task):
    """The model returns `logits`, and a batch has a `label` for each sample."""

    predict_options = ("top_k",)
    takes_class_weights = True

    def __init__(
        self,
        classes: Sequence[str],
        label_smoothing: float,
        loss: Loss | None,
        metrics: Mapping[str, Metric] | None,
        class_weights: ClassWeights = None,
    ) -> None:
        require(0 <= label_smoothing < 1, "train.label_smoothing", label_smoothing, "0 to below 1")
        if loss is not None:
            require(callable(loss), "The task's loss", repr(loss), "a function of tensors")
            expected = "0 with a loss of your own, which can smooth the labels itself"
            require(not label_smoothing, "train.label_smoothing", label_smoothing, expected)
            expected = "unset with a loss of your own, which can weigh the classes itself"
            require(class_weights is None, "train.class_weights", class_weights, expected)
        self._loss = loss
        self._metrics = Metrics(metrics or {}, taken=("top1", "top5", "per_class"))
        self.classes = tuple(classes)
        self.label_smoothing = label_smoothing
        self.class_weights = checked_class_weights(class_weights, self.classes)

    def _weighted(self: T, class_weights: ClassWeights) -> T:
        """This is no argument, since the constructor of a user's subclass need not take it."""
        self.class_weights = checked_class_weights(class_weights, self.classes)
        return self

    @staticmethod
    def _class_weights_of(setup: TaskSetup) -> tuple[float, ...] | None:
        count = len(setup.classes) or setup.num_classes or 0
        counts = functools.partial(class_counts, setup.train, count)
        return resolve_class_weights(setup.class_weights, setup.classes, counts)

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

    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        logits = outputs["logits"]
        if self._loss is not None:
            return sum_and_count(self._loss(logits, batch["label"]), len(logits))
        if (factors := self.class_weights) is not None:
            mean = ops.cross_entropy(logits, batch["label"], self.label_smoothing, weight=factors)
            return sum_and_count(mean, len(logits))
        return ops.cross_entropy(logits, batch["label"], self.label_smoothing, "sum"), len(logits)

    def prepare(self, outputs: Mapping[str, Array]) -> None:
        self.classes = classes_of(outputs["logits"], self.classes)
        checked_class_weights(self.class_weights, self.classes)

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> dict[str, Tally]:
        arrays = {"logits": outputs["logits"], "label": batch["label"]}
        counts = on_host(lambda **tensors: self.tally_on_device(tensors, tensors))(**arrays)
        kept = self._metrics.tally(outputs, [batch["label"]])
        return {**{name: count.numpy() for name, count in counts.items()}, **kept}

    def check_tallies(self, first_tallies: Callable[[], Tallies]) -> None:
        if self._metrics.functions:
            first_tallies()

    def device_targets(self) -> Sequence[str] | None:
        needs_values = self._metrics.functions or overrides(self, Classifier, "loss", "tally")
        return None if needs_values else ("label",)

    def tally_on_device(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        logits, labels = outputs["logits"], batch["label"]
        labels = (labels.argmax(1) if labels.ndim == 2 else labels).astype("int32")
        # Masks are floats, since the frameworks' logical ops are several times slower on CPU.
        classes = np.arange(logits.shape[1], dtype=np.int32)
        up_to = (labels[:, None] >= classes).astype("float32")
        guesses = (logits.argmax(1).astype("int32")[:, None] >= classes).astype("float32")
        own = ops.take_along_axis(logits, labels[:, None], 1)
        # The best is 1, and a tie goes to the lower index. NaN equals nothing, and so gets 0.
        rank = ((logits > own).astype("float32") + (logits == own).astype("float32") * up_to).sum(1)
        hits = [(rank >= low) & (rank <= high) for low, high in ((0, math.inf), (1, 1), (1, 5))]
        # This counts the labels from each class on, so neighbours differ by one class's count.
        labelled = ops.stack(hits).astype("float32") @ up_to
        onwards = ops.pad(ops.concat([labelled, guesses.sum(0)[None]]), [(0, 1)])
        counts = (onwards[:, :-1] - onwards[:, 1:]).astype("int64")
        return dict(zip(("seen", "top1", "top5", "guessed"), counts, strict=True))

    def metrics(self, tallies: Mapping[str, Any]) -> dict[str, Any]:
        seen, right = tallies["seen"], tallies["top1"]
        # The frameworks' argmax differ on NaN, and may miss a guess that counts as right.
        figures = precision_recall_f1(right, np.maximum(tallies["guessed"], right), seen)
        names = self.classes or tuple(map(str, range(len(seen))))
        return {
            "top1": float(right.sum() / seen.sum()),
            "top5": float(tallies["top5"].sum() / seen.sum()),
            "f1": macro_mean(figures["f1"]),
            "per_class": [float(r / n) if n else None for r, n in zip(right, seen, strict=True)],
            BY_CLASS: by_class(names, count=seen, **figures),
            # A user's own f1 replaces ours.
            **self._metrics.measure(tallies, operator.itemgetter("logits")),
        }

    def score(self, metrics: Mapping[str, Any]) -> float:
        return float(metrics["top1"])

    def describe(self) -> dict[str, Any]:
        loss = {} if self._loss is None else {"loss": name_of(self._loss)}
        weights = {"class_weights": list(self.class_weights)} if self.class_weights else {}
        return {**super().describe(), "label_smoothing": self.label_smoothing, **loss, **weights}

    def make_prediction(
        self, sample: PredictInput, outputs: Mapping[str, Array], options: PredictOptions
    ) -> Prediction:
        logits = outputs["logits"]
        weights = np.exp(logits.astype(np.float64) - logits.max())
        scores = weights / weights.sum()
        # A stable sort gives a tie to the lower index, as validation does.
        best = np.argsort(-logits, kind="stable")[: options.top_k].tolist()
        top = tuple(Score(i, self.classes[i], float(scores[i])) for i in best)
        return Prediction(sample.file, top, line=sample.line)

    def sanity_least_loss(self, batch: Batch) -> float:
        """Smoothed or mixed labels keep the cross entropy above their own entropy."""
        if not self._uses_cross_entropy():
            return 0.0
        labels, count = batch["label"], len(self.classes)
        targets = labels if labels.ndim == 2 else labels[:, None] == np.arange(count)
        targets = targets * (1 - self.label_smoothing) + self.label_smoothing / count
        factors = np.array(self.class_weights or np.ones(count))
        targets = targets * factors
        best = targets / np.maximum(targets.sum(1, keepdims=True), 1e-30)
        total = -(targets * np.log(np.maximum(best, 1e-30))).sum()
        return float(total / (len(labels) if labels.ndim == 2 else factors[labels].sum() or 1))

    def sanity_first_loss(
        self, loss: float, predict: Callable[[], Mapping[str, Array]]
    ) -> tuple[str, str | None]:
        if not self._uses_cross_entropy():
            return super().sanity_first_loss(loss, predict)
        chance, logits = math.log(len(self.classes)), predict()["logits"]
        seen = f"{loss:.4g}; guessing among {len(self.classes)} classes gives {chance:.4g}."
        if logits.min() >= 0 and np.allclose(logits.sum(1), 1, atol=1e-3):
            return seen, "The outputs sum to 1: drop the softmax, and return logits."
        if loss > 2 * chance + 1:
            return seen, "Scale the inputs or the last layer's weights down."
        return seen, None

    def _uses_cross_entropy(self) -> bool:
        return self._loss is None and not overrides(self, Classifier, "loss")
