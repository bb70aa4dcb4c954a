"""Elementwise arithmetic, comparisons and logic."""

import math
import operator
from collections.abc import Callable
from typing import Any

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten, unsupported
from unitrain.ops.spec import DType
from unitrain.ops.tensors import Operand, Tensor

_SAME_NAMES = """
abs atan ceil cos erf exp expm1 floor floor_divide isinf isnan log log10 log1p log2 maximum minimum
reciprocal remainder rsqrt sign sin sqrt where
"""
_SAME: dict[str, Callable[..., Any]] = {
    **{name: getattr(ops, name) for name in _SAME_NAMES.split()},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg")},
    "mul": ops.multiply,
    "round.default": ops.round,
    "exp2": lambda x: ops.exp(x * math.log(2)),
    "tan": lambda x: ops.sin(x) / ops.cos(x),
    "cosh": lambda x: (ops.exp(x) + ops.exp(-x)) / 2,
    "sinh": lambda x: (ops.expm1(x) - ops.expm1(-x)) / 2,
    "atanh": lambda x: (ops.log1p(x) - ops.log1p(-x)) / 2,
    "acosh": lambda x: ops.log(x + ops.sqrt(x * x - 1)),
    "asin": lambda x: 2 * ops.atan(x / (1 + ops.sqrt((1 - x) * (1 + x)))),
    "acos": lambda x: 2 * ops.atan(ops.sqrt((1 - x) / (1 + x))),
    "erfc": lambda x: 1 - ops.erf(x),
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
    return result if dtype == "float32" else ops.round(result)


@aten("trunc")
def trunc(x: Tensor) -> Tensor:
    return ops.where(x < 0, ops.ceil(x), ops.floor(x)) if x.dtype == "float32" else x


@aten("asinh")
def asinh(x: Tensor) -> Tensor:
    sign = ops.where(x < 0, -1.0, 1.0)
    y = x * sign
    return sign * ops.log1p(y + y * y / (1 + ops.sqrt(1 + y * y)))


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
