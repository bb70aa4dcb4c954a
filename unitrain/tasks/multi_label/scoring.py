"""Average precision and F1 for several labels, by scikit-learn's definitions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unitrain.ops.spec import Array
from unitrain.tasks.class_table import BY_CLASS, by_class, macro_mean, precision_recall_f1


def probabilities(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))


def multi_label_metrics(
    logits: Array, truth: Array, classes: Sequence[str], threshold: float
) -> dict[str, Any]:
    """Both arrays have a row for each sample and a column for each class."""
    chosen = probabilities(logits) >= threshold
    right, predicted, true = (chosen & truth).sum(0), chosen.sum(0), truth.sum(0)
    figures = precision_recall_f1(right, predicted, true)
    precisions = np.array(list(map(_average_precision, logits.T, truth.T)))
    return {
        "map": macro_mean(precisions),
        "f1": macro_mean(figures["f1"]),
        "micro_f1": float(2 * right.sum() / max(predicted.sum() + true.sum(), 1)),
        BY_CLASS: by_class(classes, count=true, **figures, ap=precisions),
    }


def _average_precision(scores: Array, truth: Array) -> float:
    """The mean, over the true samples, of the precision with that sample's score as threshold."""
    if not truth.any():
        return math.nan
    # Negated, so that a search counts the samples from the best down to a score, ties included.
    everyone, true = np.sort(-scores), np.sort(-scores[truth])
    return float(np.mean(true.searchsorted(true, "right") / everyone.searchsorted(true, "right")))
