"""Losses and metrics that are given as plain functions."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from unitrain.errors import ModelError, ShapeError, require
from unitrain.ops import losses
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.task import Tally

Loss = Callable[..., Tensor | tuple[Tensor, Operand]]
Metric = Callable[..., Any]

_OUTPUTS, _TARGETS = "outputs/", "targets/"


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def sum_and_count(result: object, rows: int) -> tuple[Tensor, Operand]:
    """Weigh a batch's mean by its rows, so that unequal batches add up to the mean of all."""
    if isinstance(result, losses.WeightedMean):
        return result.total, result.weight
    if isinstance(result, Tensor):
        return result.mean() * rows, rows
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Tensor):
        return result[0], result[1]
    raise ModelError(
        f"The loss function returns a {type(result).__name__}.",
        "Return a tensor, computed with unitrain.ops and not with NumPy, or (sum, count).",
    )


class Metrics:
    """Each sees the whole validation set, since a mean of batches is wrong for R² or AUC."""

    def __init__(self, functions: Mapping[str, Metric], taken: Sequence[str]) -> None:
        named = isinstance(functions, Mapping) and all(map(callable, functions.values()))
        require(named, "The task's metrics", repr(functions), "a dict of names and functions")
        reserved = ("count", "loss", *taken)
        for name, function in functions.items():
            if getattr(function, "__module__", "") == losses.__name__:
                raise ModelError(
                    f"The metric {name} is ops.{name_of(function)}, which takes tensors.",
                    "Metrics get NumPy arrays: write this one with NumPy.",
                )
            require(name not in reserved, "A metric's name", name, f"none of {', '.join(reserved)}")
        self.functions = dict(functions)

    def tally(self, outputs: Mapping[str, Array], targets: Sequence[Array]) -> dict[str, Tally]:
        if not self.functions:
            return {}
        arrays = {_OUTPUTS + name: array for name, array in outputs.items()}
        arrays |= {f"{_TARGETS}{place}": array for place, array in enumerate(targets)}
        # A batch's memory may belong to a loader worker, which fills it again.
        return {name: [np.array(array)] for name, array in arrays.items()}

    def measure(
        self, tallies: Mapping[str, Any], as_returned: Callable[[Mapping[str, Array]], object]
    ) -> dict[str, float | None]:
        """A value that is not finite becomes None, which JSON can hold."""
        arrays = join_batches(tallies).items()
        outputs, targets = (
            {name.removeprefix(side): array for name, array in arrays if name.startswith(side)}
            for side in (_OUTPUTS, _TARGETS)
        )
        values = {}
        for name, function in self.functions.items():
            result = np.asarray(function(as_returned(outputs), *targets.values()))
            if result.dtype.kind not in "fiub":
                raise ModelError(
                    f"The metric {name} returns {result.tolist()!r:.60}.",
                    "Return a number, or an array of numbers to average.",
                )
            values[name] = float(result.mean(dtype=np.float64))
        return {name: value if math.isfinite(value) else None for name, value in values.items()}


def join_batches(tallies: Mapping[str, Any]) -> dict[str, Array]:
    """Join what `Metrics.tally` kept. Batches of several lengths give one row for each token."""
    kept = {name: x for name, x in tallies.items() if name.startswith((_OUTPUTS, _TARGETS))}
    joined, lengths = {}, set()
    for name, batches in kept.items():
        sizes = list(zip(*(batch.shape for batch in batches), strict=False))
        axes = [axis for axis in range(1, len(sizes)) if len(set(sizes[axis])) > 1]
        lengths.add(tuple(sizes[axis] for axis in axes))
        if len(lengths) > 1 or len({batch.ndim for batch in batches}) > 1:
            shapes = (f"{n} {sorted({x.shape[1:] for x in xs})[:2]}" for n, xs in kept.items())
            raise ShapeError(
                f"A metric needs one array for all batches, but they differ: {', '.join(shapes)}.",
                "Pad all batches to one length, or let every output and target have the batch's "
                "length. A Task with its own tally takes any shapes.",
            )
        moved = [np.moveaxis(batch, axes, range(1, len(axes) + 1)) for batch in batches]
        joined[name] = np.concatenate([x.reshape(-1, *x.shape[len(axes) + 1 :]) for x in moved])
    return joined
