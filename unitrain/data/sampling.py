"""Drawing an epoch by weights: `train.sampler`."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from unitrain.data.dataset import Dataset, labels_of
from unitrain.errors import DataError

Weights = NDArray[np.float64]


def sample_weights(dataset: Dataset, sampler: Literal["balanced", "weighted"]) -> Weights:
    if sampler == "weighted":
        return _own_weights(dataset)
    if (labels := labels_of(dataset)) is None:
        raise DataError(
            "train.sampler=balanced needs each sample's class, and the data does not give them.",
            "It suits classification. Give a dataset of your own an attribute `labels`.",
        )
    if labels.ndim == 1:
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return np.asarray(1 / counts[classes], np.float64)
    # Each class spreads an equal share over its samples. Those with no label are one more class.
    rows, columns = np.nonzero(labels)
    weights = np.zeros(len(labels))
    np.add.at(weights, rows, 1 / np.bincount(columns)[columns])
    unlabelled = weights == 0
    return np.where(unlabelled, 1 / max(unlabelled.sum(), 1), weights)


def _own_weights(dataset: Dataset) -> Weights:
    given = np.asarray(getattr(dataset, "sample_weights", ()))
    if given.shape != (len(dataset),) or given.dtype.kind not in "biuf":
        found = f"{given.dtype} of shape {given.shape}" if given.size else "missing"
        raise DataError(
            f"train.sampler=weighted reads the dataset's `sample_weights`, which are {found}.",
            f"Give it that attribute, with a number for each of its {len(dataset)} samples.",
        )
    weights = given.astype(np.float64)
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise DataError(
            f"The dataset's `sample_weights` run from {weights.min()} to {weights.max()}.",
            "They must be finite, 0 or more, and not all 0.",
        )
    return weights


def weighted_draws(weights: Weights, random: np.random.Generator) -> NDArray[np.int64]:
    """Return as many draws as there are samples, shuffled. A sample's repeat k is `index + k * n`.

    This is systematic sampling: each sample comes its expected number of times, rounded up or
    down. Independent draws would miss a third of the samples even with equal weights.
    """
    size = len(weights)
    order = random.permutation(np.flatnonzero(weights))
    ends = np.cumsum(weights[order])
    points = (np.arange(size) + random.random()) / size * ends[-1]
    places = np.searchsorted(ends[:-1], points, side="right")
    repeats = np.arange(size) - np.searchsorted(places, places)
    return random.permutation(order[places] + repeats * size)
