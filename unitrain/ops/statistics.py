"""Reductions that are composed of others: norms, spreads and similarities."""

import math

import numpy as np

from unitrain.errors import require
from unitrain.ops import reductions
from unitrain.ops.creation import cast, ones_like
from unitrain.ops.elementwise import exp, log, maximum, sqrt, where
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.tensors import Axes, Tensor


def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Like `argmax`, for the first smallest element."""
    return reductions.argmax(-x if x.dtype == "float32" else -1 - x, axis, keepdims)


def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Compute log(sum(exp(x))), without overflow."""
    x = cast(x, "float32")
    largest = reductions.max(x.detach(), axis, keepdims=True)
    shift = where(abs(largest) < np.inf, largest, 0.0)
    total = reductions.sum(exp(x - shift), axis, keepdims)
    # Some kernels for exp return a tiny number for minus infinity.
    return log(total) + largest.reshape(total.shape)


def corrected_var(x: Tensor, axis: Axes, keepdims: bool, correction: float) -> Tensor:
    """Divide the squared distances from the mean by their count less `correction`."""
    squares = (x - reductions.mean(x, axis, keepdims=True)) ** 2
    total = reductions.sum(squares, axis, keepdims)
    count = math.prod(x.shape) // math.prod(total.shape)
    if is_symbolic(count):
        return total / (reductions.sum(ones_like(squares), axis, keepdims) - correction)
    return total / max(count - correction, 0)


def norm(x: Tensor, p: float | str = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the `p`-norm of the elements. `p` may be infinite, and "fro" is 2."""
    is_valid = p == "fro" if isinstance(p, str) else p > 0
    require(is_valid, "norm's p", repr(p), 'more than 0, or "fro"')
    order, x = 2 if isinstance(p, str) else p, cast(x, "float32")
    if order == np.inf:
        return reductions.max(abs(x), axis, keepdims)
    if order == 1:
        return reductions.sum(abs(x), axis, keepdims)
    return root(reductions.sum(x**2 if order == 2 else abs(x) ** order, axis, keepdims), order)


def cosine_similarity(a: Tensor, b: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along `axis`. The operands broadcast."""
    ones = ones_like((a * b).detach())
    a, b = (x / maximum(norm(x * ones, 2, axis, keepdims=True), eps) for x in (a, b))
    return reductions.sum(a * b, axis)


def root(x: Tensor, order: float) -> Tensor:
    """Its gradient at 0 is 0, and not infinite."""
    safe = where(x == 0, 1.0, x)
    return where(x == 0, 0.0, sqrt(safe) if order == 2 else safe ** (1 / order))
