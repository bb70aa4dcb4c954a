"""Loss functions."""

from typing import Literal

import numpy as np

from unitrain.errors import ConfigError
from unitrain.ops.activations import log_softmax
from unitrain.ops.elementwise import where
from unitrain.ops.interpreter import shape_error
from unitrain.ops.tensors import Tensor

Reduction = Literal["mean", "sum", "none"]


def cross_entropy(
    logits: Tensor, target: Tensor, label_smoothing: float = 0.0, reduction: Reduction = "mean"
) -> Tensor:
    """Compare logits of shape (batch, classes, ...) with integer labels or with probabilities.

    Smoothing spreads that share of the target evenly over all classes. A label that names no
    class gives a loss that is not finite, because a device cannot raise an error.
    """
    if not 0 <= label_smoothing <= 1:
        raise ConfigError(f"label_smoothing is {label_smoothing}.", "Use a share from 0 to 1.")
    if reduction not in ("mean", "sum", "none"):
        raise ConfigError(f"There is no reduction {reduction!r}.", "Use mean, sum or none.")
    soft = target.dtype == "float32"
    label_shape = logits.shape[:1] + logits.shape[2:]
    if logits.ndim < 2 or target.shape != (logits.shape if soft else label_shape):
        raise shape_error(
            f"cross_entropy got logits of shape {logits.shape} and a target of {target.spec}.",
            "For logits of shape (batch, classes), give integer labels of shape (batch,) "
            "or float probabilities of the logits' shape.",
        )
    log_probabilities = log_softmax(logits, axis=1)
    if soft:
        losses = -(target * log_probabilities).sum(1)
    else:
        classes = np.arange(logits.shape[1], dtype=np.int32).reshape(-1, *[1] * (logits.ndim - 2))
        chosen = target.unsqueeze(1) == classes
        matches = chosen.astype("float32").sum(1)
        losses = -where(chosen, log_probabilities, 0.0).sum(1) / matches
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * log_probabilities.mean(1)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()
