"""Cross entropy with Dice, as a sum and a count."""

from collections.abc import Sequence

import numpy as np

from unitrain import ops
from unitrain.ops.tensors import Tensor

_PIXELS = (2, 3)


def one_hot(labels: Tensor, count: int) -> Tensor:
    """From (batch, height, width) to (batch, classes, height, width). Ignored pixels are all 0."""
    return (labels[:, None] == np.arange(count, dtype=np.int32)[:, None, None]).astype("float32")


def segmentation_loss(
    logits: Tensor,
    labels: Tensor,
    dice_weight: float,
    class_weights: Sequence[float] | None,
    smoothing: float,
) -> tuple[Tensor, Tensor]:
    """The count is the weight of the pixels that are not ignored, in units of a whole sample.

    Dice is taken sample by sample, since that of a whole batch could not be added up from its
    parts. It is the mean over the classes that the sample has, and weighs as much as its pixels.
    """
    _, count, height, width = logits.shape
    weights = ops.tensor(class_weights or np.ones(count), "float32")
    scores, targets = ops.log_softmax(logits.astype("float32"), axis=1), one_hot(labels, count)
    counted = (labels >= 0).astype("float32")[:, None]
    areas = targets.sum(_PIXELS)
    sizes = (areas * weights).sum(1)
    smoothed = targets * (1 - smoothing) + counted * (smoothing / count) if smoothing else targets
    total = -((scores * smoothed).sum(_PIXELS) * weights).sum()
    if dice_weight:
        chances = ops.exp(scores)
        shared, predicted = (chances * targets).sum(_PIXELS), (chances * counted).sum(_PIXELS)
        missed = 1 - (2 * shared + 1) / (predicted + areas + 1)
        present = (areas > 0).astype("float32") * (weights > 0).astype("float32")
        dice = (missed * present).sum(1) / ops.maximum(present.sum(1), 1.0)
        total = total + dice_weight * (dice * sizes).sum()
    # A sum over pixels would overflow float16 in the backward pass.
    return total / (height * width), sizes.sum() / (height * width)
