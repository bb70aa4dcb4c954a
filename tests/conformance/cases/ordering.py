"""Sorting, running totals and scattering."""

import numpy as np

from tests.conformance.case import Case, N, booleans, floats, integers, normal
from tests.conformance.pytorch import LikePyTorch
from unitrain import ops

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

CASES = [
    *(LikePyTorch(source, OPERANDS, name=name) for name, source in SOURCES.items()),
    Case(
        "argsort-not_finite",
        ops.argsort,
        lambda x: np.array([3, 2, 4, 0, 1]),
        floats(np.inf, np.nan, -1, -np.inf, 0),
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
