"""A language model's output layer and its cross entropy, one chunk of the logits at a time."""

from unitrain.ops.activations import softmax
from unitrain.ops.elementwise import log, where
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.indexing import take, take_class
from unitrain.ops.interpreter import current, shape_error
from unitrain.ops.linalg import linear, matmul
from unitrain.ops.losses import cross_entropy
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable

# A chunk has about this many logits, but enough rows for a matmul to be efficient.
CHUNK_LOGITS, FEWEST_ROWS = 2**24, 128


def linear_cross_entropy(
    hidden: Tensor, weight: Tensor, target: Tensor, *, ignore_index: int = -100
) -> Tensor:
    """Return the summed `cross_entropy` of `linear(hidden, weight)`, without all those logits.

    `hidden` is (rows, width), `weight` is (classes, width), and `target` has a label for each row.
    """
    _check(hidden, weight, target)
    interpreter, rows = current(), hidden.shape[0]
    if is_symbolic(rows):
        return cross_entropy(linear(hidden, weight), target, 0, "sum", ignore_index=ignore_index)
    is_frozen = isinstance(weight, Variable) and id(weight) not in interpreter.watched
    counted = target != ignore_index
    labels = where(counted, target, 0)
    total: Tensor | float = 0.0
    weight_gradient = None
    step = max(CHUNK_LOGITS // weight.shape[0], FEWEST_ROWS)
    for start in range(0, rows, step):
        x, label, counts = (each[start : start + step] for each in (hidden, labels, counted))
        logits = linear(x, weight)
        if not interpreter.differentiating:
            total += where(counts, cross_entropy(logits, label, reduction="none"), 0.0).sum()
            continue
        # The gradient is computed now, so that the backward pass needs no logits.
        logits = logits.detach()
        probabilities = softmax(logits)
        losses = logits.max(1) - take_class(logits, label) - log(probabilities.max(1))
        del logits
        direction = matmul(probabilities, weight).detach()
        total += where(counts, losses + _gradient_only((x * direction).sum(1)), 0.0).sum()
        if not is_frozen:
            share = matmul(probabilities.T, where(counts[:, None], x.detach(), 0.0))
            weight_gradient = share if weight_gradient is None else weight_gradient + share
        del probabilities
    if interpreter.differentiating:
        total -= _gradient_only(where(counted, (hidden * take(weight, labels)).sum(1), 0.0).sum())
    if weight_gradient is not None:
        total += _gradient_only((weight * weight_gradient).sum())
    assert isinstance(total, Tensor)
    return total


def _gradient_only(x: Tensor) -> Tensor:
    """Zero, with the gradient of `x`."""
    return x - x.detach()


def _check(hidden: Tensor, weight: Tensor, target: Tensor) -> None:
    fits = hidden.ndim == weight.ndim == 2 and hidden.shape[1] == weight.shape[1]
    if not fits or target.shape != hidden.shape[:1] or target.dtype not in ("int32", "int64"):
        raise shape_error(
            f"linear_cross_entropy got hidden states of shape {hidden.shape}, a weight of shape "
            f"{weight.shape} and a target of {target.spec}.",
            "Give (rows, width), (classes, width), and an integer label for each row.",
        )
