"""Connectionist temporal classification: the loss of a sequence whose alignment is unknown."""

import numpy as np
from numpy.typing import ArrayLike

from unitrain.ops.creation import arange, cast, tensor
from unitrain.ops.elementwise import maximum, where
from unitrain.ops.interpreter import shape_error
from unitrain.ops.losses import Reduction, reduced
from unitrain.ops.primitive import primitive, require_float
from unitrain.ops.recurrent import checked_lengths
from unitrain.ops.shapes import concat
from unitrain.ops.spec import Spec
from unitrain.ops.statistics import logsumexp
from unitrain.ops.tensors import Tensor

# For a probability of 0. With minus infinity, the kernels' gradients would be NaN.
_IMPOSSIBLE = -1e4


@primitive("ctc")
def _ctc(logits: Spec, labels: Spec, frames: Spec, counts: Spec, *, blank: int) -> Spec:
    """The loss of each sample under the softmax of `logits`, which are (frames, batch, classes).

    The other operands are int64. No label is the blank, and each sample has an alignment.
    No target is empty: Paddle's kernel divides by zero if all are.
    """
    require_float("ctc_loss", logits)
    return Spec(frames.shape, "float32")


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor | ArrayLike,
    input_lengths: Tensor | ArrayLike,
    target_lengths: Tensor | ArrayLike,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Compare log probabilities of (frames, batch, classes) with padded labels of (batch, any).

    The mean first divides each loss by its target's length. A target that does not fit into its
    frames has an infinite loss, or 0 with `zero_infinity`. A label that is the blank, or names no
    class, gives NaN.
    """
    labels = tensor(targets)
    _require_fit(log_probs, labels, blank)
    (steps, batch, classes), width = log_probs.shape, labels.shape[1]
    frames = checked_lengths("input_lengths", input_lengths, batch, steps)
    counts = checked_lengths("target_lengths", target_lengths, batch, width)
    labels, is_counted = cast(labels, "int64"), arange(width) < counts.unsqueeze(1)
    is_class = (labels >= 0) & (labels < classes) & (labels != blank)
    # A blank must stand between two equal labels, and takes a frame.
    previous = concat([labels[:, :1] * 0 - 1, labels], 1)[:, :width]
    fits = counts + (is_counted & (labels == previous)).sum(1) <= frames

    # The kernels check their operands on the host or not at all, so all are made valid.
    labels = where(is_class, labels, (blank + 1) % classes)
    is_frame = arange(steps).unsqueeze(1) < frames
    scores = where(is_frame.unsqueeze(2), maximum(log_probs, _IMPOSSIBLE), 0.0)
    given = where(fits & (counts > 0), counts, 1)
    losses = _ctc(scores, labels, maximum(frames, 1), given, blank=int(blank))
    # This undoes the primitive's softmax. It is 0 for probabilities that add up to 1.
    losses = losses - where(is_frame, logsumexp(scores, 2), 0.0).sum(0)
    losses = where(counts == 0, -scores[:, :, blank].sum(0), losses)
    losses = where(fits, losses, 0.0 if zero_infinity else np.inf)
    losses = where((is_counted & ~is_class).any(1), np.nan, losses)
    return reduced(losses / maximum(counts, 1) if reduction == "mean" else losses, reduction)


def _require_fit(log_probs: Tensor, labels: Tensor, blank: int) -> None:
    is_padded = labels.ndim == 2 and labels.dtype in ("int32", "int64")
    if log_probs.ndim != 3 or not is_padded or labels.shape[0] != log_probs.shape[1]:
        raise shape_error(
            f"ctc_loss got log_probs of shape {log_probs.shape} and targets of {labels.spec}.",
            "Give (frames, batch, classes), and integer targets padded to (batch, any length).",
        )
    if not 0 <= blank < log_probs.shape[2] or log_probs.shape[2] < 2:
        raise shape_error(
            f"ctc_loss got blank={blank} for {log_probs.shape[2]} classes.",
            "The blank must be one of the classes, and not the only one.",
        )
