"""Arithmetic, comparisons and logic, with NumPy's broadcasting."""

import builtins
import itertools
from collections.abc import Callable
from typing import TypeVar

from unitrain.ops.creation import cast, ones_like, tensor
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.interpreter import shape_error
from unitrain.ops.primitive import Primitive, primitive, require_float
from unitrain.ops.spec import DTYPES, DType, Shape, Spec, as_array
from unitrain.ops.tensors import Operand, Tensor

F = TypeVar("F", bound=Callable[..., Tensor])


def broadcast_shapes(op: str, *shapes: Shape) -> Shape:
    result = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise shape_error(
                f"{op} cannot broadcast shapes {' and '.join(map(str, shapes))}.",
                "Counted from the last axis, sizes must be equal or 1.",
            )
        result.append(distinct.pop() if distinct else 1)
    return tuple(result[::-1])


def promote(*operands: Operand, at_least: DType = "bool") -> list[Tensor]:
    """Bring operands to one element type. A plain integer never widens an int32 tensor."""
    dtypes = [at_least]
    for operand in operands:
        dtypes.append(operand.dtype if isinstance(operand, Tensor) else _weak_dtype(operand))
    dtype = max(dtypes, key=DTYPES.index)
    return [tensor(operand, dtype) for operand in operands]


def _weak_dtype(value: Operand) -> DType:
    if isinstance(value, bool):
        return "bool"
    if is_symbolic(value) or (isinstance(value, int) and builtins.abs(value) < 2**31):
        return "int32"
    return Spec.of(as_array(value)).dtype


def _named(function: F, name: str, doc: str) -> F:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def unary(name: str, doc: str, at_least: DType = "float32") -> Callable[[Tensor], Tensor]:
    """Define an elementwise primitive, and return its function with the docstring `doc`."""
    op = Primitive(name, lambda x: x)

    def apply(x: Tensor) -> Tensor:
        return op(*promote(x, at_least=at_least))

    return _named(apply, name, doc)


def _binary(
    name: str, doc: str, at_least: DType = "int32", result: DType | None = None
) -> Callable[[Operand, Operand], Tensor]:
    op = Primitive(
        name, lambda a, b: Spec(broadcast_shapes(name, a.shape, b.shape), result or a.dtype)
    )

    def apply(a: Operand, b: Operand) -> Tensor:
        return op(*promote(a, b, at_least=at_least))

    return _named(apply, name, doc)


def _logical(name: str) -> Primitive:
    @primitive(name)
    def op(*specs: Spec) -> Spec:
        _require_bool(name, *specs)
        return Spec(broadcast_shapes(name, *(spec.shape for spec in specs)), "bool")

    return op


def _require_bool(op: str, *specs: Spec) -> None:
    for spec in specs:
        if spec.dtype != "bool":
            raise shape_error(f"{op} takes booleans, but got {spec}.", "Compare first, as x != 0.")


negative = unary("negative", "Compute `-x`. Integers stay integers.", "int32")
abs = unary("abs", "Return the absolute value. Integers stay integers.", "int32")
exp = unary("exp", "Raise e to the power of each element.")
log = unary("log", "Return the natural logarithm.")
sqrt = unary("sqrt", "Return the square root.")
sin = unary("sin", "Return the sine of angles in radians.")
cos = unary("cos", "Return the cosine of angles in radians.")
erf = unary("erf", "Return the Gauss error function.")
floor = unary("floor", "Round down. The result is float32, also for integers.")

add = _binary("add", "Compute `a + b`.")
subtract = _binary("subtract", "Compute `a - b`.")
multiply = _binary("multiply", "Compute `a * b`.")
divide = _binary("divide", "Compute `a / b`. The result is float32, also for integers.", "float32")
maximum = _binary("maximum", "Take the larger of each pair of elements.")
minimum = _binary("minimum", "Take the smaller of each pair of elements.")
equal = _binary("equal", "Compute `a == b` for each element, as `torch.eq` does.", result="bool")
less = _binary("less", "Compute `a < b`.", result="bool")
less_equal = _binary("less_equal", "Compute `a <= b`.", result="bool")
_power = _binary("power", "The kernel of `power`.", "float32")
_floor_divide = _binary("floor_divide", "The kernel of `floor_divide`, for integers.")
_AND, _OR, _NOT = map(_logical, ("logical_and", "logical_or", "logical_not"))


def logical_and(*operands: Operand) -> Tensor:
    """Compute `a & b` of two operands. Unlike PyTorch's, it takes only booleans."""
    return _AND(*map(tensor, operands))


def logical_or(*operands: Operand) -> Tensor:
    """Compute `a | b` of two operands. Unlike PyTorch's, it takes only booleans."""
    return _OR(*map(tensor, operands))


def logical_not(*operands: Operand) -> Tensor:
    """Compute `~x` of one operand. Unlike PyTorch's, it takes only booleans."""
    return _NOT(*map(tensor, operands))


@primitive("where")
def _where(condition: Spec, a: Spec, b: Spec) -> Spec:
    _require_bool("where", condition)
    return Spec(broadcast_shapes("where", condition.shape, a.shape, b.shape), a.dtype)


@primitive("all_finite")
def _all_finite(*specs: Spec) -> Spec:
    require_float("all_finite", *specs)
    return Spec((), "bool")


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """Take `a` where `condition` holds, and `b` elsewhere."""
    x, y = promote(a, b)
    if x.dtype == "bool":
        chosen = tensor(condition)
        return (chosen & x) | (~chosen & y)
    return _where(tensor(condition), x, y)


def power(base: Operand, exponent: Operand) -> Tensor:
    """Raise to a power. The result is always float32."""
    if isinstance(base, Tensor) and isinstance(exponent, int | float) and exponent in (0, 2):
        base = cast(base, "float32")
        # The general rule would give x ** 0 a gradient of NaN at 0.
        return base * base if exponent else ones_like(base)
    return _power(base, exponent)


def floor_divide(a: Operand, b: Operand) -> Tensor:
    """Divide and round down. An integer divided by 0 gives 0, as in NumPy."""
    x, y = promote(a, b, at_least="int32")
    if x.dtype == "float32":
        return floor(x.detach() / y.detach())
    if isinstance(b, int) and b > 0:
        return _floor_divide(x, y)
    # Dividing by 0, or the lowest integer by -1, would kill the process with SIGFPE.
    traps = (y == 0) | (y == -1)
    return where(traps, x * y, _floor_divide(x, where(traps, 1, y)))


def remainder(a: Operand, b: Operand) -> Tensor:
    """Return what floor division leaves. It has the sign of `b`; an integer modulo 0 is 0."""
    x, y = promote(a, b, at_least="int32")
    left = x - floor_divide(x, b if isinstance(b, int) else y) * y
    return left if x.dtype == "float32" else where(y == 0, 0, left)


def clip(x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    """Limit `x` to [low, high]. The gradient passes at the bounds themselves."""
    if low is not None:
        x = where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def atan(x: Tensor) -> Tensor:
    """Return the inverse tangent, in radians."""
    # It is composed, so it needs no kernel of its own on any card.
    # Beyond this the result is a right angle in float32, and the square would overflow.
    x = clip(cast(x, "float32"), -1e9, 1e9)
    # Halving the angle three times leaves so little that five terms of the series are exact.
    for _ in range(3):
        x = x / (1 + sqrt(1 + x * x))
    square = x * x
    return x * (8 + square * (-8 / 3 + square * (8 / 5 + square * (-8 / 7 + square * (8 / 9)))))


def all_finite(*tensors: Tensor) -> Tensor:
    """Tell, as one boolean, whether no element of any tensor is infinite or NaN."""
    return _all_finite(*tensors) if tensors else tensor(True)
