"""Expressions of a captured model's free sizes, and the sizes for which its capture holds."""

import bisect
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unitrain.ops.free_sizes import BATCH, FreeSize, evaluate, parse_size, smaller
from unitrain.ops.interpreter import current
from unitrain.ops.spec import Shape

Expression = Any
"""A number, the name of a size, or a list of a function's name and its operands."""

# So many sizes are tried one by one, which finds a condition such as `length % 8 == 0`.
_TRIED_IN_A_ROW = 256
_LARGEST_LENGTH = 2**20


def _smaller(a: Any, b: Any) -> Any:
    return smaller(a, b) if isinstance(a, FreeSize) or isinstance(b, FreeSize) else min(a, b)


def _power(base: Any, exponent: Any) -> Any:
    is_product = isinstance(base, FreeSize) and isinstance(exponent, int) and exponent > 0
    return math.prod([base] * exponent) if is_product else base**exponent


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": _folded(operator.add),
    "*": _folded(operator.mul),
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": lambda *conditions: all(conditions),
    "or": lambda *conditions: any(conditions),
    "not": operator.not_,
    "min": _folded(_smaller),
    "max": _folded(lambda a, b: b if _smaller(a, b) is a else a),
    "abs": abs,
    "float": lambda size: size if isinstance(size, FreeSize) else float(size),
    "int": int,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
    "sqrt": math.sqrt,
}


def value_of(expression: Expression, sizes: Mapping[str, Any]) -> Any:
    if isinstance(expression, list):
        function, *operands = expression
        return FUNCTIONS[function](*(value_of(operand, sizes) for operand in operands))
    return sizes[expression] if isinstance(expression, str) else expression


def typical(shapes: Sequence[Shape], **values: int) -> list[Shape]:
    """Give each free size of a stored graph a usual value, unless `values` has one."""
    usual = {name: length.seen[0] for name, length in current().lengths.items()}
    return [evaluate(shape, {BATCH: 2, **usual, **values}) for shape in shapes]


def limit_free_sizes(shapes: Sequence[Shape], takes: Callable[[Sequence[Shape]], bool]) -> None:
    """Narrow the stored graph's lengths to what a capture `takes`, or refuse to keep them free."""
    names = {n for shape in shapes for s in shape if isinstance(s, FreeSize) for n in s.names}
    for name in sorted(names):

        def holds(value: int, name: str = name) -> bool:
            return takes(typical(shapes, **{name: value}))

        if name == BATCH:
            is_free = all(map(holds, range(2, _TRIED_IN_A_ROW)))
        else:
            length = current().lengths[name]
            low, high = _run_around(length.seen[0], holds)
            length.low = max(length.low, low)
            length.high = min(filter(None, (length.high, high)), default=None)
            is_free = length.low != length.high
        if not is_free:
            int(parse_size(name))  # Raises the error that makes this size a fixed one.


def _run_around(size: int, holds: Callable[[int], bool]) -> tuple[int, int | None]:
    low = next((n + 1 for n in range(size, 0, -1) if not holds(n)), 1)
    near = range(size, size + _TRIED_IN_A_ROW)
    if failing := next((n for n in near if not holds(n)), None):
        return low, failing - 1
    far = range(near.stop, _LARGEST_LENGTH)
    passing = bisect.bisect_left(far, True, key=lambda n: not holds(n))
    return low, None if passing == len(far) else far[passing] - 1
