"""Sorting, running totals and scattering."""

import numpy as np

from tests.conformance.case import Case, N, booleans, floats, integers, normal
from tests.conformance.pytorch import LikePyTorch
from unitrain import ops
from unitrain.ops.selection import largest, nms

OPERANDS = {
    "x": normal(N, 5, 3),
    # Below 17 elements, an unstable sort is often stable too.
    "ties": integers(0, 3, N, 40, dtype="int32"),
    "large": 2**60 + np.array([[1, 0, 2, 0], [3, 3, -1, 2]]),
    "flags": booleans(N, 4),
    "places": integers(0, 5, N, 7, 3),
    "source": normal(N, 7, 3),
}
SOURCES = {
    "sort": "ops.sort(x, dim=1, descending=True).values",
    "argsort-ties": "ops.argsort(ties * 1.0, dim=1, descending=True, stable=True)",
    "argsort-large": "ops.argsort(large, dim=1, stable=True)",
    "topk": "ops.topk(x, 2, 1, False).indices",
    "cumsum": "ops.cumsum(x, 1)",
    "cumsum-large": "ops.cumsum(large, -1)",
    "cumsum-bool": "ops.cumsum(flags, 1)",
    "scatter_add": "ops.scatter_add(x, 1, places, source)",
    "scatter_add-integers": "ops.scatter_add(places, 1, places, places)",
}


def kept_squares(corners, labels):
    """The first four squares of side 4 that overlap no kept one of their class by over 0.3."""
    kept = []
    for n in np.flatnonzero(labels >= 0):
        shared = [np.prod(4 - abs(corners[n] - corners[k])) for k in kept if labels[k] == labels[n]]
        kept += [n] * all(area / (32 - area) <= 0.3 for area in shared)
    return [*kept, *[len(labels)] * 4][:4]


CASES = [
    *(LikePyTorch(source, OPERANDS, name=name) for name, source in SOURCES.items()),
    Case(
        "argsort-not_finite",
        ops.argsort,
        lambda x: np.array([3, 2, 4, 0, 1]),
        floats(np.inf, np.nan, -1, -np.inf, 0),
    ),
    Case(
        "largest",
        lambda x: largest(x * 1.0, count=5),
        lambda x: np.argsort(-x, 1, kind="stable")[:, :5],
        integers(0, 3, N, 40),
        gradients=False,
    ),
    Case(
        "nms",
        lambda x, labels: nms(ops.concat([x, x + 4], 2) * 1.0, labels, classes=2, iou=0.3, count=4),
        lambda x, labels: np.array([kept_squares(*row) for row in zip(x, labels, strict=True)]),
        integers(0, 3, N, 7, 2),
        integers(-1, 2, N, 7),
        gradients=False,
    ),
    Case(
        "scatter_add-outside",
        lambda x, i: ops.scatter_add(x, 0, i, 1.0),
        lambda x, i: x + np.array([0, 2, np.nan]),
        normal(3),
        np.array([1, -2, 9]),
        gradients=False,
    ),
]
