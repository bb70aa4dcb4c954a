"""Loss functions. `reduction` gives the mean of the elements' losses, their sum, or all of them."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from unitrain.errors import ConfigError, require
from unitrain.ops.activations import log_softmax, softplus
from unitrain.ops.creation import tensor
from unitrain.ops.elementwise import exp, log, maximum, minimum, where
from unitrain.ops.indexing import take, take_class
from unitrain.ops.interpreter import shape_error
from unitrain.ops.primitive import composite, optional
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor

Reduction = Literal["mean", "sum", "none"]
"""Whether a loss returns the mean of its elements' losses, their sum, or all of them."""


class WeightedMean(Tensor):
    """A mean that keeps its two parts, so that a task can add batches up exactly."""

    def __init__(self, total: Tensor, weight: Tensor) -> None:
        vars(self).update(vars(total / weight))
        self.total, self.weight = total, weight


@optional("softmax_cross_entropy")
def _fused_cross_entropy(logits: Spec, labels: Spec) -> Spec:
    """The logits have two axes, and each label names a class, as int64."""
    return Spec(labels.shape, "float32")


@composite("cross_entropy", lambda logits, labels: Spec(labels.shape, "float32"))
def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.ndim == 2 and _fused_cross_entropy.is_available(logits, labels):
        inside = minimum(maximum(labels, 0), logits.shape[1] - 1)
        losses = _fused_cross_entropy(logits, inside.astype("int64"))
        return where(inside == labels, losses, np.nan)
    return -take_class(log_softmax(logits, axis=1), labels)


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
    *,
    weight: Tensor | ArrayLike | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """Compare logits of shape (batch, classes, ...) with integer labels or with probabilities.

    Smoothing spreads that share of the target evenly over all classes. A label that names no
    class gives a loss that is not finite, because a device cannot raise an error.
    `weight` has a factor for each class, and the label `ignore_index` counts for nothing.
    With labels, the mean is then over the weights of those that count.
    """
    if not 0 <= label_smoothing <= 1:
        raise ConfigError(f"label_smoothing is {label_smoothing}.", "Use a share from 0 to 1.")
    soft = target.dtype == "float32" and ignore_index is None
    _require_classes("cross_entropy", logits, target, soft)
    factors = _class_factors(weight, logits)
    if not soft and not label_smoothing:
        losses = _cross_entropy(tensor(logits, "float32"), _counted_labels(target, ignore_index))
        return _over_labels(losses, None, target, reduction, factors, ignore_index)
    scores = log_softmax(logits, axis=1)
    weighted = scores if factors is None else scores * factors.reshape(-1, *[1] * (scores.ndim - 2))
    spread = -label_smoothing * weighted.mean(1) if label_smoothing else None
    if soft:
        losses = (label_smoothing - 1) * (target * weighted).sum(1)
        return reduced(losses if spread is None else losses + spread, reduction)
    losses = (label_smoothing - 1) * take_class(scores, _counted_labels(target, ignore_index))
    return _over_labels(losses, spread, target, reduction, factors, ignore_index)


def nll_loss(
    log_probabilities: Tensor,
    target: Tensor,
    reduction: Reduction = "mean",
    *,
    weight: Tensor | ArrayLike | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """Like `cross_entropy` with labels, for a model that ends in `log_softmax`."""
    _require_classes("nll_loss", log_probabilities, target, soft=False)
    factors = _class_factors(weight, log_probabilities)
    losses = -take_class(log_probabilities, _counted_labels(target, ignore_index))
    return _over_labels(losses, None, target, reduction, factors, ignore_index)


def mse_loss(x: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """Return the squared error. `x` and `target` must have one shape, and never broadcast."""
    return reduced((x - _like("mse_loss", x, target)) ** 2, reduction)


def l1_loss(x: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """Return the absolute error. `x` and `target` must have one shape, and never broadcast."""
    return reduced(abs(x - _like("l1_loss", x, target)), reduction)


def huber_loss(
    x: Tensor, target: Tensor, reduction: Reduction = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error up to `delta`, and from there on a line of that slope."""
    require(delta > 0, "huber_loss's delta", delta, "more than 0")
    error = abs(x - _like("huber_loss", x, target))
    inner = where(error < delta, error, delta)
    return reduced(inner * (error - 0.5 * inner), reduction)


def smooth_l1_loss(
    x: Tensor, target: Tensor, reduction: Reduction = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error, rounded off within `beta` of zero."""
    require(beta >= 0, "smooth_l1_loss's beta", beta, "0 or more")
    target = _like("smooth_l1_loss", x, target)
    return huber_loss(x, target, reduction, beta) / beta if beta else l1_loss(x, target, reduction)


def binary_cross_entropy_with_logits(
    logits: Tensor,
    target: Tensor,
    reduction: Reduction = "mean",
    *,
    pos_weight: Tensor | ArrayLike | None = None,
) -> Tensor:
    """Compare each logit with a probability. `pos_weight` broadcasts, and scales the positives."""
    target = _like("binary_cross_entropy_with_logits", logits, target)
    positive = target if pos_weight is None else target * tensor(pos_weight)
    losses = positive * softplus(-logits) + (1 - target) * softplus(logits)
    return reduced(losses, reduction)


def kl_div(
    log_probabilities: Tensor,
    target: Tensor,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """Compute target * (log(target) - log_probabilities).

    The divergence of a sample, averaged over the batch, is `reduction="batchmean"`.
    """
    target = _like("kl_div", log_probabilities, target)
    if log_target:
        losses = exp(target) * (target - log_probabilities)
    else:
        losses = target * (log(where(target == 0, 1.0, target)) - log_probabilities)
    if reduction == "batchmean":
        return losses.sum(range(1, losses.ndim)).mean()
    return reduced(losses, reduction)


def _class_factors(weight: Tensor | ArrayLike | None, scores: Tensor) -> Tensor | None:
    factors = None if weight is None else tensor(weight, "float32")
    if factors is not None and factors.shape != scores.shape[1:2]:
        raise shape_error(
            f"the loss got a weight of shape {factors.shape} for {scores.shape[1]} classes.",
            "Give one factor for each class.",
        )
    return factors


def _counted_labels(target: Tensor, ignore_index: int | None) -> Tensor:
    labels = tensor(target, "int32") if target.dtype == "bool" else target
    return labels if ignore_index is None else where(labels == ignore_index, 0, labels)


def _over_labels(
    losses: Tensor,
    spread: Tensor | None,
    target: Tensor,
    reduction: Reduction,
    factors: Tensor | None,
    ignore_index: int | None,
) -> Tensor:
    """Weigh each label's loss, add the part that smoothing has `spread`, and reduce."""
    shares = None if factors is None else take(factors, _counted_labels(target, ignore_index))
    losses = losses if shares is None else losses * shares
    losses = losses if spread is None else losses + spread
    if ignore_index is not None:
        counted = target != ignore_index
        losses = where(counted, losses, 0.0)
        shares = counted.astype("float32") if shares is None else where(counted, shares, 0.0)
    if shares is not None and reduction == "mean":
        return WeightedMean(losses.sum(), shares.sum())
    return reduced(losses, reduction)


def _require_classes(op: str, scores: Tensor, target: Tensor, soft: bool) -> None:
    shape = scores.shape if soft else scores.shape[:1] + scores.shape[2:]
    if scores.ndim < 2 or target.shape != shape or soft != (target.dtype == "float32"):
        raise shape_error(
            f"{op} got logits of shape {scores.shape} and a target of {target.spec}.",
            "For logits of shape (batch, classes, ...), give integer labels of shape (batch, ...). "
            "cross_entropy without ignore_index also takes probabilities of the logits' shape.",
        )


def _like(op: str, x: Tensor, target: Tensor) -> Tensor:
    # Broadcasting (batch, 1) with (batch,) would quietly compare every sample with every other.
    target = tensor(target, "float32")
    if x.shape != target.shape:
        raise shape_error(
            f"{op} got a prediction of shape {x.shape} and a target of shape {target.shape}.",
            "They must be equal: use squeeze or reshape on one of them.",
        )
    return target


def reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ConfigError(f"There is no reduction {reduction!r}.", "Use mean, sum or none.")
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()
