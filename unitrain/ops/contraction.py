"""Einstein summation, as a chain of matmuls."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from unitrain.errors import ModelError
from unitrain.ops.elementwise import broadcast_shapes
from unitrain.ops.indexing import take
from unitrain.ops.interpreter import shape_error
from unitrain.ops.shapes import broadcast_to, permute
from unitrain.ops.tensors import Tensor

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
# The labels of the axes that "..." stands for.
_UNNAMED = "0123456789"


class _Labelled(NamedTuple):
    x: Tensor
    labels: str

    def sizes(self, labels: str) -> list[int]:
        return [self.x.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: str) -> Tensor:
        return permute(self.x, [self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[str]) -> "_Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Labelled(self.x.sum(axes), "".join(n for n in self.labels if n in kept))


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Multiply and sum by the labels of axes, as in `"bqd,bkd->bqk"`, from left to right."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    terms, wanted = _parsed(equation, operands)
    first, *rest = map(_diagonal, operands, terms)
    for done, other in enumerate(rest, start=2):
        first = _product(first, other, kept=wanted + "".join(terms[done:]))
    return first.summed_to(wanted).ordered(wanted)


def _parsed(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """Return a label for each axis of each operand, and those of the result."""
    inputs, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands) or not all(re.fullmatch(_TERM, t) for t in (*terms, wanted)):
        raise _misfit(equation, operands)
    spare = [x.ndim - len(t.replace("...", "")) for x, t in zip(operands, terms, strict=True)]
    unnamed = _UNNAMED[: max(spare)]
    terms = [
        t.replace("...", unnamed[len(unnamed) - n :]) for t, n in zip(terms, spare, strict=True)
    ]
    if not arrow:
        wanted = "..." + "".join(sorted(n for n in inputs if n.isalpha() and inputs.count(n) == 1))
    wanted = wanted.replace("...", unnamed)
    is_known = len(set(wanted) & set("".join(terms))) == len(wanted)
    if not is_known or [*map(len, terms)] != [x.ndim for x in operands]:
        raise _misfit(equation, operands)
    return terms, wanted


def _misfit(equation: str, operands: Sequence[Tensor]) -> ModelError:
    return shape_error(
        f"einsum got {equation!r} for the shapes {[x.shape for x in operands]}.",
        "Give a letter for each axis of each operand, and after -> some of those letters, once.",
    )


def _diagonal(x: Tensor, labels: str) -> _Labelled:
    """Merge the axes that have the same label."""
    twice = next((label for label in labels if labels.count(label) > 1), None)
    if twice is None:
        return _Labelled(x, labels)
    pair = labels.index(twice), labels.rindex(twice)
    size, others = x.shape[pair[0]], [axis for axis in range(x.ndim) if axis not in pair]
    if size != x.shape[pair[1]]:
        raise shape_error(
            f"einsum got the label {twice} twice for shape {x.shape}.", "Both sizes must be equal."
        )
    x = take(permute(x, [*others, *pair]).flatten(-2), np.arange(int(size)) * (size + 1), -1)
    return _diagonal(x, "".join(labels[axis] for axis in others) + twice)


def _product(a: _Labelled, b: _Labelled, kept: str) -> _Labelled:
    a, b = a.summed_to(kept + b.labels), b.summed_to(kept + a.labels)
    batch = "".join(n for n in a.labels if n in b.labels and n in kept)
    inner = "".join(n for n in a.labels if n not in kept)
    rows = "".join(n for n in a.labels if n not in b.labels)
    columns = "".join(n for n in b.labels if n not in a.labels)
    shared = broadcast_shapes("einsum", *(tuple(x.sizes(batch + inner)) for x in (a, b)))
    outer = shared[: len(batch)]

    def matrices(x: _Labelled, own: str) -> Tensor:
        whole = broadcast_to(x.ordered(batch + inner + own), (*shared, *x.sizes(own)))
        return whole.reshape(math.prod(outer), math.prod(shared[len(batch) :]), -1)

    left, right = matrices(a, rows), matrices(b, columns)
    if inner and left.dtype == right.dtype == "float32":
        y = left.transpose(1, 2) @ right
    else:
        y = (left.unsqueeze(3) * right.unsqueeze(2)).sum(1)
    return _Labelled(y.reshape([*outer, *a.sizes(rows), *b.sizes(columns)]), batch + rows + columns)
