"""Matrix products and normalisation."""

import numpy as np

from tests.conformance import reference as ref
from tests.conformance.case import Case, N, between, normal
from unitrain import ops

MATMULS = {
    "matrices": ((N, 5), (5, 3)),
    "vectors": ((5,), (5,)),
    "vector_left": ((5,), (N, 5, 3)),
    "vector_right": ((N, 3, 5), (5,)),
    "stacks": ((N, 5, 3, 4), (N, 5, 4, 3)),
    "matrix_right": ((N, 5, 3, 4), (4, 3)),
    "matrix_left": ((4, 3), (N, 5, 3, 4)),
    "broadcast": ((N, 1, 3, 4), (1, 5, 4, 3)),
    "lower_rank": ((3, 1, 4), (N, 3, 4, 5)),
    "single_row": ((1, 1, 1, 3), (3, 3)),
    "one_stack_right": ((1, 3, 3, 1), (1, 1, 1, 2)),
    "outer": ((N, 3, 1), (N, 1, 4)),
}


def _batch_norm(name, *shape):
    """The statistics are constants: no framework differentiates for them."""
    mean, variance = np.linspace(-1, 1, shape[1]), np.linspace(0.5, 2, shape[1])
    return Case(
        f"batch_norm-{name}",
        lambda x, w, b: ops.batch_norm(x, ops.tensor(mean), ops.tensor(variance), w, b, eps=0.1),
        lambda x, w, b: ref.batch_norm(x, w, b, mean, variance, eps=0.1),
        normal(*shape),
        between(0.5, 2, shape[1]),
        normal(shape[1]),
    )


CASES = [
    *(
        Case(f"matmul-{name}", ops.matmul, np.matmul, normal(*a), normal(*b))
        for name, (a, b) in MATMULS.items()
    ),
    Case(
        "matmul-attention",
        lambda q: q @ q.transpose(-1, -2) * 0.5,
        lambda q: q @ q.swapaxes(-1, -2) * 0.5,
        normal(N, 5, 3, 4),
    ),
    Case("linear", ops.linear, ref.linear, normal(N, 5), normal(3, 5), normal(3)),
    Case("linear-no_bias", ops.linear, ref.linear, normal(N, 5, 3, 4), normal(7, 4)),
    Case("linear-vector", ops.linear, ref.linear, normal(5), normal(1, 5), normal(1)),
    _batch_norm("images", N, 5, 3, 4),
    _batch_norm("rows", N, 3),
    _batch_norm("sequences", N, 3, 7),
    Case("layer_norm", ops.layer_norm, ref.layer_norm, normal(N, 5, 3, 7), normal(7), normal(7)),
    Case(
        "layer_norm-two_axes",
        ops.layer_norm,
        ref.layer_norm,
        normal(N, 3, 4),
        normal(3, 4),
        normal(3, 4),
    ),
    Case("layer_norm-vector", ops.layer_norm, ref.layer_norm, normal(7), normal(7), normal(7)),
    Case(
        "layer_norm-far_from_zero",
        ops.layer_norm,
        ref.layer_norm,
        normal(N, 9, shift=30),
        normal(9),
        normal(9),
    ),
    Case(
        "layer_norm-near_epsilon",
        lambda *xs: ops.layer_norm(*xs, eps=0.5),
        lambda *xs: ref.layer_norm(*xs, eps=0.5),
        normal(N, 5),
        normal(5),
        normal(5),
    ),
]
