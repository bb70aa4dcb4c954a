"""Slices, and picking by positions."""

import numpy as np

from tests.conformance.case import Case, N, booleans, integers, normal
from unitrain import ops

IMAGE = (N, 5, 3, 4)
KINDS = {
    "float": normal(*IMAGE),
    "large": 2**53 + 1 + np.arange(120).reshape(IMAGE),
    "bool": booleans(*IMAGE),
}
KEYS = {
    "integer": np.s_[:, -2],
    "range": np.s_[:, 1:4, :, -3:],
    "stepped": np.s_[:, ::2, :, 1::2],
    "reversed": np.s_[..., ::-1],
    "new_axes": np.s_[None, :, 1, ..., None, 2],
    "repeated": np.s_[:, [4, 0, 4, -1]],
    "arrays_together": np.s_[:, :, [[0], [2]], [1, -1, 1]],
    "arrays_apart": np.s_[:, [1, 3, 1], :, 2],
}
OUTSIDE = np.array([1, 3, -4, 10**12, -(10**12), -3])

CASES = [
    *(
        Case(
            f"index-{name}", lambda x, k=key: ops.index(x, k), lambda x, k=key: x[k], normal(*IMAGE)
        )
        for name, key in KEYS.items()
    ),
    *(
        Case(f"index-{kind}", *[lambda x: x[:, 1:4, ::2, [3, 0]]] * 2, KINDS[kind])
        for kind in ("large", "bool")
    ),
    Case("index-to_0d", *[lambda x: x[1, -1]] * 2, normal(3, 4)),
    Case("index-long_step", *[lambda x: x[1::7, 3:0:-2]] * 2, normal(3, 4)),
    Case(
        "index-tensors",
        *[lambda x, i, j: x[i, j]] * 2,
        normal(3, 4, 5),
        integers(-3, 3, N, 1),
        integers(-4, 4, 6),
    ),
    Case("index-iteration", *[lambda x: sum(row * row for row in x)] * 2, normal(3, 4)),
    *(
        Case(
            f"take-{kind}",
            lambda x, i: ops.take(x, i, 1),
            lambda x, i: x.take(i, 1),
            x,
            integers(-5, 5, 7),
        )
        for kind, x in KINDS.items()
    ),
    Case(
        "take-embedding",
        ops.take,
        lambda x, i: x[i],
        normal(5, 3),
        integers(0, 5, N, 6, dtype="int32"),
    ),
    Case("take-0d_position", ops.take, lambda x, i: x[i], normal(5), np.array(-2)),
    *(
        Case(
            f"take_along_axis-{kind}",
            lambda x, i: ops.take_along_axis(x, i, 1),
            lambda x, i: np.take_along_axis(x, i, 1),
            x,
            integers(-5, 5, N, 7, 3, 4),
        )
        for kind, x in KINDS.items()
    ),
    Case(
        "take_along_axis-last",
        lambda x, i: ops.take_along_axis(x, i, -1),
        lambda x, i: np.take_along_axis(x, i, -1),
        normal(N, 5),
        integers(0, 5, N, 1, dtype="int32"),
    ),
    Case(
        "take-outside",
        ops.take,
        lambda x, i: np.vstack([x[1], np.full((4, 4), np.nan), x[0]]),
        normal(3, 4),
        OUTSIDE,
        gradients=False,
    ),
    Case(
        "take-outside_integers",
        ops.take,
        lambda x, i: x[[1, 2, 0, 2, 0, 0]],
        np.array([7, 8, 9]),
        OUTSIDE,
    ),
    Case(
        "take_along_axis-outside",
        lambda x, i: ops.take_along_axis(x, i, 0),
        lambda x, i: np.array([x[1], *[np.nan] * 4, x[0]]),
        normal(3),
        OUTSIDE,
        gradients=False,
    ),
    Case(
        "index-outside_one_axis",
        lambda x, i: x[i, i + 1],
        lambda x, i: np.array([x[0, 1], np.nan, x[1, 2]]),
        normal(4, 3),
        np.array([0, 2, 1]),
        gradients=False,
    ),
    Case("one_hot", lambda y: ops.one_hot(y, 5), lambda y: np.eye(5)[y], integers(0, 5, N, 3)),
    Case("one_hot-0d", lambda y: ops.one_hot(y, 3), lambda y: np.eye(3)[y], np.int32(2)),
]
