"""Elementwise arithmetic, comparisons, logic and casts."""

import operator

import numpy as np
from scipy import special

from tests.conformance.case import Case, N, between, booleans, floats, integers, normal
from unitrain import ops

IMAGE = (N, 5, 3, 4)
# Too large for float32, and for float64, to hold exactly.
LARGE = np.array([2**24 + 1, -(2**24) - 3, 2**53 + 1, -(2**53) - 1, 2**40 + 5])
EXTREMES = floats(np.inf, -np.inf, np.nan, 0, 1)

UNARY = [
    ("negative", ops.negative, np.negative, -3),
    ("abs", ops.abs, np.abs, -3),
    ("exp", ops.exp, np.exp, -3),
    ("log", ops.log, np.log, 0.1),
    ("sqrt", ops.sqrt, np.sqrt, 0.1),
    ("sin", ops.sin, np.sin, -3),
    ("cos", ops.cos, np.cos, -3),
    ("atan", ops.atan, np.arctan, -30),
    ("erf", ops.erf, special.erf, -3),
    ("floor", ops.floor, np.floor, -3),
    ("copy", ops.copy, np.copy, -3),
]
ARITHMETIC = [
    ("add", ops.add, np.add),
    ("subtract", ops.subtract, np.subtract),
    ("multiply", ops.multiply, np.multiply),
    ("maximum", ops.maximum, np.maximum),
    ("minimum", ops.minimum, np.minimum),
]
FRACTIONAL = [("divide", ops.divide, np.divide), ("power", ops.power, np.power)]
WHOLE = [
    ("floor_divide", ops.floor_divide, np.floor_divide),
    ("remainder", ops.remainder, np.remainder),
]
COMPARISONS = [
    ("equal", ops.equal, np.equal),
    ("less", ops.less, np.less),
    ("less_equal", ops.less_equal, np.less_equal),
]
BROADCASTS = {
    "same": (IMAGE, IMAGE),
    "right": (IMAGE, (5, 1, 1)),
    "columns": (IMAGE, (4,)),
    "left": ((1, 5, 1, 4), IMAGE),
    "both": ((N, 1, 3, 1), (1, 5, 1, 4)),
    "scalar_right": (IMAGE, ()),
    "scalar_left": ((), (N, 3)),
    "scalars": ((), ()),
    "six_axes": ((N, 1, 3, 1, 2, 2), (3, 2, 1, 2)),
    "rank_only": ((3,), (1, 1, 3)),
}


def _same(name, function, *inputs, **options):
    """A case written with operators, which mean the same for tensors and arrays."""
    return Case(name, function, function, *inputs, **options)


def _tied(wins):
    def gradients(g, a, b):
        share = wins(a, b) + 0.5 * (a == b)
        return g * share, g * (1 - share)

    return gradients


CASES = [
    *(Case(name, f, ref, between(low, 3, *IMAGE)) for name, f, ref, low in UNARY),
    *(Case(f"{name}-0d", f, ref, between(low, 3)) for name, f, ref, low in UNARY),
    *(
        Case(f"{name}-{kind}", f, ref, between(0.5, 2, *left), between(0.5, 2, *right))
        for name, f, ref in ARITHMETIC + FRACTIONAL
        for kind, (left, right) in BROADCASTS.items()
    ),
    *(
        _same(f"{f.__name__}-itself", lambda x, f=f: f(x, x), between(0.5, 2, *IMAGE))
        for f in (operator.add, operator.sub, operator.mul, operator.truediv)
    ),
    *(
        Case(f"{name}-{dtype}", f, ref, integers(-9, 9, N, 5, dtype=dtype), np.array(right, dtype))
        for name, f, ref in ARITHMETIC + WHOLE + COMPARISONS
        for dtype, right in (("int32", [-4, -1, 2, 3, 7]), ("int64", -3))
    ),
    *(
        Case(f"{name}-large", f, ref, LARGE, np.array([3, -5, 7, 11, -13]))
        for name, f, ref in ARITHMETIC + WHOLE
    ),
    *(
        Case(f"{name}-large_neighbours", f, ref, LARGE, LARGE + np.array([-1, 1, -1, 1, 0]))
        for name, f, ref in ARITHMETIC[3:] + COMPARISONS
    ),
    _same("int32-large", lambda x: -(x + 2) * 3 - abs(x), np.int32([2**24 + 1, -(2**26) - 1, 5])),
    Case("negative-large", ops.negative, np.negative, LARGE),
    Case("abs-large", ops.abs, np.abs, LARGE),
    *(
        Case(f"{name}-float", f, ref, normal(*IMAGE, scale=4), floats(-1.5, 0.7, 2, 3))
        for name, f, ref in WHOLE
    ),
    *(
        Case(f"{name}-by_zero", f, ref, np.array([7, -7, 0, 9, 4]), np.array([0, 0, 0, 2, -1]))
        for name, f, ref in WHOLE
    ),
    Case(
        "floor_divide-overflow",
        ops.floor_divide,
        np.floor_divide,
        np.int32([-(2**31), 5, 6]),
        np.int32([-1, -1, 4]),
    ),
    *(
        Case(
            f"{name}-float",
            f,
            ref,
            np.float32(np.arange(120).reshape(IMAGE) % 4),
            floats(0, 2, 1, 3),
        )
        for name, f, ref in COMPARISONS
    ),
    *(
        Case(f"{name}-not_finite", f, ref, EXTREMES[:, None], EXTREMES)
        for name, f, ref in COMPARISONS
    ),
    *(Case(f"{name}-0d", f, ref, normal(), normal()) for name, f, ref in COMPARISONS),
    Case("equal-bool", ops.equal, np.equal, booleans(N, 7), booleans(7)),
    Case("divide-integers", ops.divide, np.divide, integers(-9, 9, N, 3), integers(1, 5, 3)),
    Case("divide-by_zero", ops.divide, np.divide, floats(1, -1, 0), floats(0), gradients=False),
    Case("log-outside", ops.log, np.log, floats(0, -1, np.inf), gradients=False),
    Case("sqrt-outside", ops.sqrt, np.sqrt, floats(0, -1, np.inf), gradients=False),
    Case("exp-extremes", ops.exp, np.exp, floats(-200, -np.inf, 80), gradients=False),
    Case("abs-kink", ops.abs, np.abs, floats(-1, 0, 2), gradients=lambda g, x: [g * np.sign(x)]),
    Case(
        "maximum-ties",
        ops.maximum,
        np.maximum,
        floats(1, 2, 3),
        floats(1, 5, 0),
        gradients=_tied(np.greater),
    ),
    Case(
        "minimum-ties",
        ops.minimum,
        np.minimum,
        floats(1, 2, 3),
        floats(1, 5, 0),
        gradients=_tied(np.less),
    ),
    Case(
        "maximum-infinite",
        ops.maximum,
        np.maximum,
        floats(-np.inf, 2, np.inf),
        floats(1, -np.inf, 0),
        gradients=_tied(np.greater),
    ),
    _same("scalar-used_thrice", lambda x: x * x + x, normal()),
    _same(
        "scalar-computed_and_shared", lambda x: (x - (s := x.mean())) / s + s, between(1, 2, N, 3)
    ),
    _same("power-square", lambda x: x**2, normal(*IMAGE)),
    _same("power-cube_of_negatives", lambda x: x**3, floats(-2, -0.5, 0, 1.5)),
    _same("power-root", lambda x: x**-0.5, between(0.5, 2, N, 3)),
    _same("power-of_number", lambda x: 2**x, normal(N, 3)),
    _same("power-zeroth", lambda x: x**0, floats(-2, 0, 3)),
    _same(
        "operators-numbers", lambda x: (2 - x) * 3 + 1 / (x + 5) - x / 4 + 2 * -x, normal(*IMAGE)
    ),
    _same("operators-whole", lambda x: 17 // x + 17 % x + x // 2 + x % 3, integers(1, 9, N, 4)),
    _same("operators-array_on_left", lambda x: np.arange(3.0) - x, normal(N, 3)),
    _same(
        "operators-comparisons",
        lambda x: ((x > 1) | (x <= -1)) & ~(x >= 3) & (x != -2),
        integers(-4, 5, N, 9),
    ),
    _same("promotion-int_and_float", operator.mul, integers(-4, 5, N, 3), normal(3)),
    _same("promotion-bool_and_float", operator.mul, booleans(N, 3), normal(3)),
    _same("promotion-int32_and_int64", operator.add, integers(0, 9, 5, dtype="int32"), LARGE),
    Case("logical_and", ops.logical_and, np.logical_and, booleans(N, 1, 5), booleans(3, 1)),
    Case("logical_or", ops.logical_or, np.logical_or, booleans(5), booleans(N, 3, 1)),
    Case("logical_not", ops.logical_not, np.logical_not, booleans(N, 5)),
    Case("logical_not-0d", ops.logical_not, np.logical_not, True),
    Case("where", ops.where, np.where, booleans(*IMAGE), normal(*IMAGE), normal(*IMAGE)),
    Case("where-broadcast", ops.where, np.where, booleans(3, 1), normal(N, 5, 1, 4), normal(4)),
    Case("where-wide_condition", ops.where, np.where, booleans(N, 3), normal(), normal(3)),
    Case("where-0d", ops.where, np.where, False, normal(), normal()),
    Case("where-large", ops.where, np.where, booleans(N, 1), LARGE, LARGE[::-1] + 2),
    Case("where-bool", ops.where, np.where, booleans(N, 5), booleans(5), booleans(N, 1)),
    Case(
        "where-hides_not_finite",
        ops.where,
        np.where,
        np.array([[False, False, False, True, True]]),
        EXTREMES,
        floats(7),
        gradients=lambda g, c, a, b: ((g * c)[0], (g * ~c).sum(1)),
    ),
    Case("clip", lambda x: ops.clip(x, -0.5, 1), lambda x: np.clip(x, -0.5, 1), normal(*IMAGE)),
    Case("clip-tensors", ops.clip, np.clip, normal(N, 7), between(-1, 0, 7), between(0, 1)),
    Case("clip-integers", lambda x: ops.clip(x, high=2), lambda x: np.minimum(x, 2), LARGE),
    Case(
        "clip-bounds",
        lambda x: ops.clip(x, -1, 2),
        lambda x: np.clip(x, -1, 2),
        floats(-2, -1, 0, 2, 3),
        gradients=lambda g, x: [g * (x >= -1) * (x <= 2)],
    ),
    *(
        Case(
            f"cast-{source}_to_{dtype}",
            lambda x, d=dtype: ops.cast(x, d),
            lambda x, d=dtype: x.astype(d),
            x,
        )
        for source, x, dtypes in (
            ("float", floats(-2.7, -0.5, 0, 0.5, 1.5, 2.5, 300), ("bool", "int32", "int64")),
            ("image", normal(*IMAGE, scale=4), ("int32",)),
            ("bool", booleans(N, 5), ("int32", "int64", "float32")),
            ("int32", np.int32([-3, 0, 256, 2**24 + 1]), ("bool", "int64", "float32")),
            ("int64", np.array([-3, 0, 256, 2**24 + 1]), ("bool", "int32", "float32")),
        )
        for dtype in dtypes
    ),
    Case(
        "cast-stops_gradient",
        lambda x: x * x.astype("int32"),
        lambda x: x * np.trunc(x),
        normal(N, 4, scale=3),
    ),
    Case(
        "detach",
        lambda x: x * ops.detach(x),
        np.square,
        normal(*IMAGE),
        gradients=lambda g, x: [g * x],
    ),
    Case("detach-everything", ops.detach, np.copy, normal(N, 3), gradients=lambda g, x: [0 * g]),
    Case("copy-large", ops.copy, np.copy, LARGE),
    Case("copy-bool", ops.copy, np.copy, booleans(N, 3)),
    *(
        Case(
            f"all_finite-{value}",
            ops.all_finite,
            lambda *xs: all(np.isfinite(x).all() for x in xs),
            normal(*IMAGE),
            normal(),
            floats(3e38, value, 3e38),
        )
        for value in (1.0, np.inf, -np.inf, np.nan)
    ),
    Case("all_finite-one", ops.all_finite, np.isfinite, np.float32(np.nan)),
    Case("all_reduce-alone", ops.all_reduce, np.copy, normal(N, 3), portable=False),
]
