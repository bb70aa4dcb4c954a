"""A target's table of how it computes each primitive op."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

from unitrain.errors import BackendError
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Shape

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

# The ops that are defined outside the package, by name. Each brings its own lowerings.
EXTERNAL: dict[str, Any] = {}


class Lowerings:
    """A target's table of how it computes each op.

    Each entry is called with the target's context, the operands, and the op's attributes.
    """

    def __init__(self, target: str, base: Lowerings | None = None) -> None:
        self.target = target
        self.table: dict[str, Callable[..., Any]] = dict(base.table) if base else {}
        self.limits: dict[str, Callable[[Call], bool]] = dict(base.limits) if base else {}
        """For the ops that `Origin.fuses` is asked about: which calls the kernel takes."""

    def __call__(self, function: Lowering) -> Lowering:
        """Enter a function as the lowering of the op that it is named after."""
        self.table[function.__name__.rstrip("_")] = function
        return function

    def adopt(self, source: Lowerings, **limits: Callable[[Call], bool]) -> None:
        """Take over the named ops' lowerings, for the calls within their limits."""
        self.table |= {op: source.table[op] for op in limits}
        self.limits |= limits

    def fuses(self, call: Call) -> bool:
        """Tell whether the table has a kernel for this call of a composite or optional op."""
        return call.op in self.limits and self.limits[call.op](call)

    def lower(self, context: object, call: Call, operands: Sequence[Handle]) -> list[Handle]:
        """Call the op's lowering on the operands, and return a list of its results."""
        if call.op in EXTERNAL:
            return list(EXTERNAL[call.op].lower(self.target.lower(), context, call, operands))
        lowering = self.table.get(call.op)
        if lowering is None:
            raise BackendError(
                f"{self.target} cannot compute the op {call.op}.",
                "Keep that op out of this function, or use another target.",
            )
        result = lowering(context, *operands, **call.attrs)
        if len(call.outputs) > 1:
            return list(result)
        return [result] if call.outputs else []


def always(call: Call) -> bool:
    """The limit of a kernel that takes every call."""
    return True


def as_matrix(shape: Shape, axes: tuple[int, ...]) -> tuple[tuple[int, int], int] | None:
    """See a sum over leading or over trailing axes as one over an axis of a matrix.

    Return that matrix's shape and the axis, or None for any other sum.
    """
    sizes = [(axis in axes, size) for axis, size in enumerate(shape) if size != 1]
    runs = [(key, math.prod(n for _, n in run)) for key, run in groupby(sizes, itemgetter(0))]
    return ((runs[0][1], runs[1][1]), int(runs[1][0])) if len(runs) == 2 else None
