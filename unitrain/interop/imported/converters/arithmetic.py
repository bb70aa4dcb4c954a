"""Elementwise arithmetic, comparisons and logic."""

import math
import operator
from collections.abc import Callable
from typing import Any

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten, unsupported
from unitrain.ops.spec import DType
from unitrain.ops.tensors import Operand, Tensor

# Below this, the series of log1p and expm1 keep more digits than their formulas do.
_NEAR_ZERO = 0.03

_SAME: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(ops, name)
        for name in ("abs", "exp", "log", "sqrt", "sin", "cos", "atan", "erf", "floor", "where")
    },
    **{name: getattr(ops, name) for name in ("maximum", "minimum", "remainder", "floor_divide")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg")},
    "mul": ops.multiply,
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "ceil": lambda x: -ops.floor(-x),
    "exp2": lambda x: ops.exp(x * math.log(2)),
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "tan": lambda x: ops.sin(x) / ops.cos(x),
    "cosh": lambda x: (ops.exp(x) + ops.exp(-x)) / 2,
    "sinh": lambda x: (expm1(x) - expm1(-x)) / 2,
    "atanh": lambda x: (log1p(x) - log1p(-x)) / 2,
    "acosh": lambda x: ops.log(x + ops.sqrt(x * x - 1)),
    "asin": lambda x: 2 * ops.atan(x / (1 + ops.sqrt((1 - x) * (1 + x)))),
    "acos": lambda x: 2 * ops.atan(ops.sqrt((1 - x) / (1 + x))),
    "erfc": lambda x: 1 - ops.erf(x),
    "sign": lambda x: (x > 0).astype("int32") - (x < 0).astype("int32"),
    "isnan": lambda x: x != x,
    "isinf": lambda x: ops.abs(x) == math.inf,
    "logical_not": lambda x: ~x.astype("bool"),
    "logical_and": lambda a, b: a.astype("bool") & b.astype("bool"),
    "logical_or": lambda a, b: a.astype("bool") | b.astype("bool"),
    "logical_xor": lambda a, b: a.astype("bool") != b.astype("bool"),
    "masked_fill": lambda x, mask, value: ops.where(mask, value, x),
    "clamp": ops.clip,
}
for _name, _function in _SAME.items():
    aten(_name)(_function)


@aten("add")
def add(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return ops.add(a, b if alpha == 1 else b * alpha)


@aten("sub")
def sub(a: Operand, b: Operand, alpha: float = 1) -> Tensor:
    return ops.subtract(a, b if alpha == 1 else b * alpha)


@aten("div")
def div(a: Operand, b: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return ops.divide(a, b)
    if rounding_mode == "floor":
        return ops.floor_divide(a, b)
    x, y = ops.tensor(a), ops.tensor(b)
    whole = ops.floor_divide(ops.abs(x), ops.abs(y))
    return ops.where((x < 0) == (y < 0), whole, -whole)


@aten("fmod")
def fmod(a: Tensor, b: Operand) -> Tensor:
    return a - div(a, b, "trunc") * b


@aten("pow")
def power(base: Operand, exponent: Operand, *, dtype: DType) -> Tensor:
    if isinstance(base, Tensor) and type(exponent) in (int, float) and exponent in (1, 2, 3):
        return math.prod([base] * (int(exponent) - 1), start=base)  # type: ignore[call-overload,no-any-return,unused-ignore]
    result = ops.power(base, exponent)
    return result if dtype == "float32" else round_(result)


@aten("trunc")
def trunc(x: Tensor) -> Tensor:
    return ops.where(x < 0, -ops.floor(-x), ops.floor(x)) if x.dtype == "float32" else x


@aten("round.default")
def round_(x: Tensor) -> Tensor:
    """A half goes to the even neighbour."""
    below = ops.floor(x)
    rest, is_odd = x - below, below != 2 * ops.floor(below / 2)
    return ops.where((rest > 0.5) | ((rest == 0.5) & is_odd), below + 1, below)


@aten("log1p")
def log1p(x: Tensor) -> Tensor:
    is_small = ops.abs(x) < _NEAR_ZERO
    y = ops.where(is_small, x, 0.0)
    return ops.where(is_small, y * (1 - y * (1 / 2 - y * (1 / 3 - y / 4))), ops.log(1 + x))


@aten("expm1")
def expm1(x: Tensor) -> Tensor:
    is_small = ops.abs(x) < _NEAR_ZERO
    y = ops.where(is_small, x, 0.0)
    return ops.where(is_small, y * (1 + y * (1 / 2 + y * (1 / 6 + y / 24))), ops.exp(x) - 1)


@aten("asinh")
def asinh(x: Tensor) -> Tensor:
    sign = ops.where(x < 0, -1.0, 1.0)
    y = x * sign
    return sign * log1p(y + y * y / (1 + ops.sqrt(1 + y * y)))


@aten("atan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    # Dividing by the larger one keeps the gradient finite on the axes.
    is_steep = ops.abs(y) > ops.abs(x)
    larger = ops.where(is_steep, y, x)
    angle = ops.atan(ops.where(is_steep, x, y) / ops.where(larger == 0, 1.0, larger))
    half_turn = ops.where(y < 0, -math.pi, math.pi)
    return ops.where(is_steep, half_turn / 2 - angle, ops.where(x < 0, angle + half_turn, angle))


@aten("bitwise_not")
def bitwise_not(x: Tensor) -> Tensor:
    return ~x if x.dtype == "bool" else -1 - x


def _bitwise(name: str, on_booleans: Callable[[Any, Any], Any]) -> None:
    @aten(f"bitwise_{name}")
    def converter(a: Operand, b: Operand) -> Tensor:
        x, y = ops.tensor(a), ops.tensor(b)
        if x.dtype == y.dtype == "bool":
            return ops.tensor(on_booleans(x, y))
        if name != "and" or "bool" not in (x.dtype, y.dtype):
            unsupported(f"the bitwise {name} of integers")
        return x.astype("int64") * y % 2


_bitwise("and", operator.and_)
_bitwise("or", operator.or_)
_bitwise("xor", operator.ne)
