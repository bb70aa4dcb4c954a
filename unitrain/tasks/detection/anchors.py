"""The box sizes that a detector starts from, and fitting them to data."""

import contextlib
import logging

import numpy as np

from unitrain.data import Dataset, SkippableError
from unitrain.data.framework_datasets import repeatable
from unitrain.data.images.examples import evenly_spread
from unitrain.errors import DataError
from unitrain.models.vision.yolov5 import Anchors
from unitrain.ops.spec import Array
from unitrain.tasks.detection.config import ANCHOR_COUNT

log = logging.getLogger(__name__)

MAX_MISFIT = 4.0
"""A predicted side is at most this many times its anchor's."""

_PROBED_IMAGES, _ROUNDS = 512, 100


def misfit(sizes: Array, anchors: Array) -> Array:
    """For each size and anchor, the factor by which the worse side is too long or too short."""
    ratios = sizes[:, None] / anchors
    return np.asarray(np.maximum(ratios, 1 / ratios).max(2))


def fit_anchors(dataset: Dataset) -> Anchors:
    """Fit nine anchors to the boxes of up to 512 samples. The result is deterministic."""
    dataset, found = repeatable(dataset), [np.zeros((0, 2))]
    for index in evenly_spread(np.arange(len(dataset)), _PROBED_IMAGES):
        with contextlib.suppress(SkippableError):  # The loader reports it.
            sample = dataset[index]
            if "boxes" not in sample:
                raise DataError("A sample has no boxes.", "Return image, boxes and labels.")
            boxes = np.reshape(sample["boxes"], (-1, 4))
            boxes = boxes[~np.asarray(sample.get("crowd", np.zeros(len(boxes))), bool)]
            found.append(boxes[:, 2:] - boxes[:, :2])
    sizes = np.concatenate(found).clip(1)
    if not len(sizes):
        raise DataError(
            f"None of the {len(found) - 1} training images that were looked at has a box.",
            "Run `unitrain check-data`. If boxes are that rare, set detection.anchors.",
        )
    anchors = _clusters(sizes)
    reach = (misfit(sizes, np.array(anchors)).min(1) < MAX_MISFIT).mean()
    log.info("Fitted anchors to %d boxes; they reach %.1f%% of them.", len(sizes), 100 * reach)
    return anchors


def _clusters(sizes: Array) -> Anchors:
    """k-means on the logarithms, so that small boxes weigh as much as large ones."""
    points = np.log(sizes[np.argsort(sizes.prod(1), kind="stable")])
    centres = points[np.linspace(0, len(points) - 1, 2 * ANCHOR_COUNT + 1)[1::2].astype(int)]
    for _ in range(_ROUNDS):
        nearest = np.square(points[:, None] - centres).sum(2).argmin(1)
        for cluster in np.unique(nearest):
            centres[cluster] = points[nearest == cluster].mean(0)
    # Rounded, so that every machine gets the same numbers.
    anchors = np.exp(centres[np.argsort(centres.sum(1), kind="stable")]).round(1)
    return tuple((width, height) for width, height in anchors.tolist())
