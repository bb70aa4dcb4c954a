"""Reductions."""

from functools import partial

import numpy as np

from tests.conformance.case import Case, N, booleans, floats, integers, normal
from unitrain import ops

IMAGE = (N, 5, 3, 4)
LARGE = np.array([[2**53 + 1, 2**53 + 2, 3], [-(2**24) - 1, -(2**24) - 2, -(2**40) - 1]])
TIED = np.float32([[1, 3, 3, 1, 3], [-2, -2, -1, -2, -1]])

NUMERIC = [
    ("sum", ops.sum, np.sum),
    ("max", ops.max, np.max),
    ("min", ops.min, np.min),
    ("mean", ops.mean, np.mean),
    ("var", ops.var, np.var),
]
LOGICAL = [("any", ops.any, np.any), ("all", ops.all, np.all)]
AXES = {
    "all": {},
    "all_kept": {"keepdims": True},
    "channels": {"axis": 1},
    "pixels_kept": {"axis": (2, 3), "keepdims": True},
    "apart": {"axis": (-1, 0, 2)},
}


def _case(name, function, reference, x, gradients=True, **settings):
    function, reference = partial(function, **settings), partial(reference, **settings)
    return Case(name, function, reference, x, gradients=gradients)


def _shared(reduce):
    def gradients(g, x):
        winners = x == reduce(x, 1, keepdims=True)
        return [g[:, None] * winners / winners.sum(1, keepdims=True)]

    return gradients


CASES = [
    *(
        _case(f"{name}-{kind}", f, ref, normal(*IMAGE), **axes)
        for name, f, ref in NUMERIC
        for kind, axes in AXES.items()
    ),
    *(_case(f"{name}-0d", f, ref, normal()) for name, f, ref in NUMERIC),
    *(_case(f"{name}-vector", f, ref, normal(7), axis=0) for name, f, ref in NUMERIC),
    *(
        _case(f"{name}-size_one", f, ref, normal(N, 1, 3, 1), axis=(1, 3))
        for name, f, ref in NUMERIC
    ),
    *(
        _case(f"{name}-int32", f, ref, integers(-9, 9, N, 5, dtype="int32"), axis=1)
        for name, f, ref in NUMERIC
    ),
    *(_case(f"{name}-bool", f, ref, booleans(N, 3, 3), axis=1) for name, f, ref in NUMERIC[:4]),
    *(_case(f"{name}-large", f, ref, LARGE, axis=1) for name, f, ref in NUMERIC[1:3]),
    _case("sum-large", ops.sum, np.sum, LARGE // 8, axis=1),
    *(_case(f"{name}-ties", f, ref, TIED, _shared(ref), axis=1) for name, f, ref in NUMERIC[1:3]),
    _case(
        "max-infinite", ops.max, np.max, np.float32([[-np.inf] * 3, [0, np.inf, 1]]), False, axis=1
    ),
    _case("min-lowest_int32", ops.min, np.min, np.int32([5, -(2**31), 0])),
    _case("var-far_from_zero", ops.var, np.var, normal(N, 9, shift=100), axis=1),
    *(_case(f"{name}-rows", f, ref, booleans(N, 9, 2), axis=-1) for name, f, ref in LOGICAL),
    *(_case(f"{name}-floats", f, ref, floats(0, 0.5, -1)) for name, f, ref in LOGICAL),
    *(
        _case(f"argmax-axis{axis}", ops.argmax, np.argmax, normal(*IMAGE), axis=axis)
        for axis in (0, 1, -1)
    ),
    _case("argmax-vector", ops.argmax, np.argmax, normal(7, shift=-9), axis=0),
    _case("argmax-ties", ops.argmax, np.argmax, TIED, axis=1),
    _case("argmax-large", ops.argmax, np.argmax, LARGE, axis=1),
    _case("argmax-bool", ops.argmax, np.argmax, booleans(N, 7), axis=1),
    Case(
        "reduction-methods",
        *[
            lambda x: (
                x.sum(1)
                + x.mean(1) * x.max(1)
                - x.min(1)
                + x.argmax(1) * (x > 0).any(1) * (x < 2).all(1)
            )
        ]
        * 2,
        normal(N, 5, 3),
    ),
]
