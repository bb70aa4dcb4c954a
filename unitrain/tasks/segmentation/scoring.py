"""Pixel counts by class, and the IoU that follows from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.tasks.class_table import BY_CLASS, by_class, macro_mean, precision_recall_f1
from unitrain.tasks.segmentation.loss import one_hot


def pixel_counts(predicted: Array, truth: Array, count: int) -> Array:
    """Return rows of the right, the predicted and the true pixels of each class."""
    predicted, truth = predicted[truth >= 0], truth[truth >= 0]
    groups = truth[predicted == truth], predicted, truth
    return np.stack([np.bincount(labels, minlength=count) for labels in groups])


def pixel_counts_on_device(logits: Tensor, truth: Tensor) -> Tensor:
    count = logits.shape[1]
    true = one_hot(truth, count)
    predicted = one_hot(ops.where(truth >= 0, logits.argmax(1).astype("int32"), -1), count)
    # float32 counts a row exactly, and might not count a batch so.
    sums = [x.sum(3).astype("int64").sum((0, 2)) for x in (true * predicted, predicted, true)]
    return ops.stack(sums)


def pixel_metrics(counts: Array, classes: Sequence[str]) -> dict[str, Any]:
    right, predicted, true = counts
    with np.errstate(invalid="ignore"):
        iou = right / (predicted + true - right)
    figures = precision_recall_f1(right, predicted, true)
    dice = figures.pop("f1")
    return {
        "miou": macro_mean(iou),
        "dice": macro_mean(dice),
        "pixel_accuracy": float(right.sum() / max(true.sum(), 1)),
        BY_CLASS: by_class(classes, pixels=true, **figures, dice=dice, iou=iou),
    }
