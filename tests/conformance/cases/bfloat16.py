"""Ops on frozen weights in bfloat16. The references get the same values in float64."""

import numpy as np

from tests.conformance import reference as ref
from tests.conformance.case import Case, N, integers, normal
from tests.conformance.cases.losses import output_loss
from unitrain import nn, ops
from unitrain.utils.lazy_tensor import BFLOAT16


def _case(name, function, reference, shapes, *inputs):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(BFLOAT16) for shape in shapes]
    weights, exact = list(map(nn.Parameter, arrays)), [x.astype(np.float64) for x in arrays]
    return Case(
        f"bfloat16-{name}",
        lambda *xs: function(*xs, *weights),
        lambda *xs: reference(*xs, *exact),
        *inputs,
    )


CASES = [
    _case("linear", ops.linear, ref.linear, [(5, 4), (5,)], normal(N, 3, 4)),
    _case("matmul", ops.matmul, np.matmul, [(4, 5)], normal(N, 3, 4)),
    _case("take", lambda i, w: w[i], lambda i, w: w[i], [(5, 4)], integers(-5, 5, N, 3)),
    _case(
        "any_other_op",
        lambda x, w: x.astype(w.dtype) * w.T[0] + w.sum() + ops.ceil(w).min(),
        lambda x, w: x * w.T[0] + w.sum() + np.ceil(w).min(),
        *([(4, 2)], normal(N, 4)),
    ),
    _case(
        "linear_cross_entropy",
        lambda x, y, w: ops.linear_cross_entropy(x, w, y),
        lambda x, y, w: output_loss(x, w, y),
        *([(5, 4)], normal(N, 4), integers(0, 5, N)),
    ),
]
