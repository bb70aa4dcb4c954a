"""Activations, softmax and losses."""

from functools import partial

import numpy as np
from scipy import special

from tests.conformance import reference as ref
from tests.conformance.case import Case, N, between, floats, integers, normal
from unitrain import ops

IMAGE = (N, 5, 3, 4)
HUGE = np.float32([[200, -200, 0, 199], [-200, -200, -199.5, -200]])

POINTWISE = [
    ("relu", ops.relu, ref.relu),
    ("relu6", ops.relu6, ref.relu6),
    ("leaky_relu", ops.leaky_relu, ref.leaky_relu),
    ("sigmoid", ops.sigmoid, special.expit),
    ("tanh", ops.tanh, np.tanh),
    ("silu", ops.silu, ref.silu),
    ("gelu", ops.gelu, ref.gelu),
    ("hardsigmoid", ops.hardsigmoid, ref.hardsigmoid),
    ("hardswish", ops.hardswish, ref.hardswish),
]
# PyTorch's slopes, which settle what holds at the kinks.
SLOPES = {
    "relu": lambda x: x > 0,
    "relu6": lambda x: (x > 0) & (x < 6),
    "leaky_relu": lambda x: np.where(x > 0, 1, 0.01),
    "hardsigmoid": lambda x: (np.abs(x) < 3) / 6,
    "hardswish": lambda x: np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0),
}
SOFTMAXES = [
    ("softmax", ops.softmax, special.softmax),
    ("log_softmax", ops.log_softmax, special.log_softmax),
]


def _with(name, function, reference, *inputs, **settings):
    return Case(name, partial(function, **settings), partial(reference, **settings), *inputs)


def _cross_entropy(name, *inputs, **settings):
    return _with(f"cross_entropy-{name}", ops.cross_entropy, ref.cross_entropy, *inputs, **settings)


CASES = [
    *(Case(name, f, r, between(-8, 8, *IMAGE)) for name, f, r in POINTWISE),
    *(Case(f"{name}-0d", f, r, between(0.5, 2)) for name, f, r in POINTWISE),
    *(Case(f"{name}-huge", f, r, floats(-200, -90, 90, 200)) for name, f, r in POINTWISE),
    *(
        Case(
            f"{name}-kinks",
            f,
            r,
            floats(-3, 0, 3, 6, 1),
            gradients=lambda g, x, slope=SLOPES[name]: [g * slope(x)],
        )
        for name, f, r in POINTWISE
        if name in SLOPES
    ),
    Case("relu-infinite", ops.relu, ref.relu, floats(-np.inf, np.inf), gradients=False),
    Case("relu-integers", ops.relu, ref.relu, integers(-4, 5, N, 3)),
    Case(
        "leaky_relu-steep",
        lambda x: ops.leaky_relu(x, 1.5),
        lambda x: ref.leaky_relu(x, 1.5),
        normal(N, 7),
    ),
    *(
        _with(f"{name}-axis{axis}", f, r, normal(*IMAGE, scale=3), axis=axis)
        for name, f, r in SOFTMAXES
        for axis in (0, 1, 2, -1)
    ),
    *(_with(f"{name}-huge", f, r, HUGE, axis=-1) for name, f, r in SOFTMAXES),
    *(_with(f"{name}-huge_columns", f, r, HUGE.T, axis=0) for name, f, r in SOFTMAXES),
    *(_with(f"{name}-vector", f, r, normal(7), axis=0) for name, f, r in SOFTMAXES),
    *(_with(f"{name}-one_class", f, r, normal(N, 1), axis=1) for name, f, r in SOFTMAXES),
    _with("softmax-masked", ops.softmax, special.softmax, floats(1, -np.inf, 2), axis=0),
    _cross_entropy("labels", normal(N, 7), integers(0, 7, N)),
    _cross_entropy("int32_sum", normal(N, 7), integers(0, 7, N, dtype="int32"), reduction="sum"),
    _cross_entropy("smoothed", normal(N, 7), integers(0, 7, N), label_smoothing=0.1),
    _cross_entropy("soft", normal(N, 4), np.float32([[0.5, 0, 0.25, 0.25], [0, 1, 0, 0]])),
    _cross_entropy("pixels", normal(*IMAGE), integers(0, 5, N, 3, 4), reduction="none"),
    _cross_entropy("huge", HUGE, np.array([1, 2]), reduction="none", label_smoothing=0.2),
    Case(
        "cross_entropy-no_such_class",
        lambda x, y: ops.all_finite(ops.cross_entropy(x, y)),
        lambda x, y: False,
        normal(3, 4),
        np.array([1, 4, 0]),
    ),
]
