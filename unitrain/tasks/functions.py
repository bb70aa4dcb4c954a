"""Losses and metrics that are given as plain functions."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from unitrain.errors import ModelError, require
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
        self._functions = dict(functions)

    def tally(self, outputs: Mapping[str, Array], targets: Sequence[Array]) -> dict[str, Tally]:
        if not self._functions:
            return {}
        arrays = {_OUTPUTS + name: array for name, array in outputs.items()}
        arrays |= {f"{_TARGETS}{place}": array for place, array in enumerate(targets)}
        # A batch's memory may belong to a loader worker, which fills it again.
        return {name: [np.array(array)] for name, array in arrays.items()}

    def measure(
        self, tallies: Mapping[str, Any], as_returned: Callable[[Mapping[str, Array]], object]
    ) -> dict[str, float | None]:
        """A value that is not finite becomes None, which JSON can hold."""
        outputs, targets = (
            {
                name.removeprefix(side): np.concatenate(parts)
                for name, parts in tallies.items()
                if name.startswith(side)
            }
            for side in (_OUTPUTS, _TARGETS)
        )
        values = {}
        for name, function in self._functions.items():
            result = np.asarray(function(as_returned(outputs), *targets.values()))
            if result.dtype.kind not in "fiub":
                raise ModelError(
                    f"The metric {name} returns {result.tolist()!r:.60}.",
                    "Return a number, or an array of numbers to average.",
                )
            values[name] = float(result.mean(dtype=np.float64))
        return {name: value if math.isfinite(value) else None for name, value in values.items()}
