"""A language model's output layer and its cross entropy, one chunk of the logits at a time."""

from typing import NamedTuple

import numpy as np

from unitrain.ops.activations import softmax
from unitrain.ops.creation import arange
from unitrain.ops.effects import after
from unitrain.ops.elementwise import exp, log, maximum, where
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.indexing import take, take_class, take_inside
from unitrain.ops.interpreter import current, shape_error
from unitrain.ops.linalg import linear, matmul
from unitrain.ops.losses import cross_entropy
from unitrain.ops.precision import output_layer_precision
from unitrain.ops.primitive import optional
from unitrain.ops.shapes import concat
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable

# A chunk has about this many logits, but enough rows for a matmul to be efficient. A bfloat16
# weight is cast in parts of about as many elements.
CHUNK_LOGITS, FEWEST_ROWS = 2**24, 128


class _Part(NamedTuple):
    """What some of the classes say of each row."""

    log_sum: Tensor
    """Of the exponentials of their logits."""
    picked: Tensor
    """The label's logit, or 0 if it is another class."""
    direction: Tensor | None
    """Their weights, averaged by their softmax: the gradient of `log_sum`."""

    def merged(self, other: "_Part") -> "_Part":
        largest = maximum(self.log_sum, other.log_sum)
        log_sum = largest + log(exp(self.log_sum - largest) + exp(other.log_sum - largest))
        direction = None
        if self.direction is not None and other.direction is not None:
            mine, others = (exp(part.log_sum - log_sum)[:, None] for part in (self, other))
            direction = self.direction * mine + other.direction * others
        return _Part(log_sum, self.picked + other.picked, direction)


def linear_cross_entropy(
    hidden: Tensor, weight: Tensor, target: Tensor, *, ignore_index: int = -100
) -> Tensor:
    """Return the summed `cross_entropy` of `linear(hidden, weight)`, without all those logits.

    `hidden` is (rows, width), `weight` is (classes, width), and `target` has a label for each row.
    """
    _check(hidden, weight, target)
    with output_layer_precision():
        return _in_chunks(hidden, weight, target, ignore_index)


def _in_chunks(hidden: Tensor, weight: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    interpreter, (classes, width) = current(), weight.shape
    if is_symbolic(hidden.shape[0]):
        return cross_entropy(linear(hidden, weight), target, 0, "sum", ignore_index=ignore_index)
    must_cast = weight.spec.dtype == "bfloat16" and interpreter.matmul_dtype != "bfloat16"
    columns = min(classes, max(CHUNK_LOGITS // width, 1)) if must_cast else classes
    is_frozen = isinstance(weight, Variable) and id(weight) not in interpreter.watched
    # Each chunk adds up a gradient of the weight's size, so smaller logits would save nothing.
    is_trained = interpreter.differentiating and not is_frozen
    rows = max(CHUNK_LOGITS // columns, FEWEST_ROWS, width if is_trained else 0)
    counted = target != ignore_index
    labels = where(counted, target, 0)
    losses, weight_gradient, previous = [], None, None
    for start in range(0, hidden.shape[0], rows):
        x, label, counts = (each[start : start + rows] for each in (hidden, labels, counted))
        if not interpreter.differentiating and columns == classes:
            previous = cross_entropy(linear(after(x, previous), weight), label, reduction="none")
            losses.append(previous)
            continue
        # The gradients are computed now, so that the backward pass needs no logits.
        fixed, whole = x.detach() if interpreter.differentiating else x, None
        for first in range(0, classes, columns):
            some = weight
            if columns < classes:
                positions = arange(first, min(first + columns, classes), dtype="int64")
                some = take_inside(weight, after(positions, previous), 0)
            part, probabilities = _part(after(fixed, previous), some, label - first)
            whole = part if whole is None else whole.merged(part)
            previous = whole.log_sum if whole.direction is None else whole.direction
            if not is_frozen:
                share = matmul(probabilities.T, where(counts[:, None], fixed, 0.0))
                previous = share if weight_gradient is None else weight_gradient + share
                weight_gradient = previous
            del probabilities
        assert whole is not None
        loss = where((label >= 0) & (label < classes), whole.log_sum - whole.picked, np.nan)
        if whole.direction is not None:
            loss += _gradient_only((x * whole.direction).sum(1))
        losses.append(loss)
    each = concat(losses)
    if interpreter.differentiating:
        each -= _gradient_only((hidden * take(weight, labels)).sum(1))
    total = where(counted, each, 0.0).sum()
    if weight_gradient is not None:
        total += _gradient_only((weight * weight_gradient).sum())
    return total


def _part(x: Tensor, weight: Tensor, labels: Tensor) -> tuple[_Part, Tensor]:
    """Also return the softmax over these classes."""
    is_differentiated, logits = current().differentiating, linear(x, weight)
    logits = logits.detach() if is_differentiated else logits
    probabilities = softmax(logits)
    # That is log(sum(exp(logits))), with no further tensor of their size.
    best = logits.argmax(1)
    log_sum = take_class(logits, best) - log(take_class(probabilities, best))
    picked = where((labels >= 0) & (labels < weight.shape[0]), take_class(logits, labels), 0.0)
    direction = matmul(probabilities, weight).detach() if is_differentiated else None
    return _Part(log_sum, picked, direction), probabilities


@optional("gradient_only")
def _zeros_with_gradient(x: Spec) -> Spec:
    """Where this is one op, a backward pass that is written out need not compute `x`."""
    return x


def _gradient_only(x: Tensor) -> Tensor:
    """Zero, with the gradient of `x`."""
    return _zeros_with_gradient(x) if _zeros_with_gradient.is_available(x) else x - x.detach()


def _check(hidden: Tensor, weight: Tensor, target: Tensor) -> None:
    fits = hidden.ndim == weight.ndim == 2 and hidden.shape[1] == weight.shape[1]
    if not fits or target.shape != hidden.shape[:1] or target.dtype not in ("int32", "int64"):
        raise shape_error(
            f"linear_cross_entropy got hidden states of shape {hidden.shape}, a weight of shape "
            f"{weight.shape} and a target of {target.spec}.",
            "Give (rows, width), (classes, width), and an integer label for each row.",
        )
