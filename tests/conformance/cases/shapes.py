"""Ops that make tensors or move their elements."""

import numpy as np
from scipy import special

from tests.conformance.case import Case, N, booleans, normal
from unitrain import ops

IMAGE = (N, 5, 3, 4)
KINDS = {
    "float": normal(*IMAGE),
    "large": 2**53 + 1 + np.arange(120).reshape(IMAGE),
    "int32": np.int32(2**24 + 1 + np.arange(120).reshape(IMAGE)),
    "bool": booleans(*IMAGE),
}
MOVES = [
    (
        "reshape",
        lambda x: ops.reshape(x, (x.shape[0], 3, -1, 2)),
        lambda x: x.reshape(len(x), 3, -1, 2),
    ),
    ("permute", lambda x: ops.permute(x, (0, 2, -1, 1)), lambda x: x.transpose(0, 2, 3, 1)),
    (
        "concat",
        lambda x: ops.concat([x, x[:, 1:3], x], 1),
        lambda x: np.concatenate([x, x[:, 1:3], x], 1),
    ),
    (
        "broadcast_to",
        lambda x: ops.broadcast_to(x[:, :, 1:2], x.shape),
        lambda x: np.broadcast_to(x[:, :, 1:2], x.shape),
    ),
    (
        "pad",
        lambda x: ops.pad(x, [(1, 0), (2, 3)], 1),
        lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 3)], constant_values=1),
    ),
    ("ones_like", ops.ones_like, np.ones_like),
    ("zeros_like", ops.zeros_like, np.zeros_like),
]

CASES = [
    *(Case(f"{name}-{kind}", f, ref, x) for name, f, ref in MOVES for kind, x in KINDS.items()),
    Case("reshape-into_batch", *[lambda x: x.reshape(-1, 4)] * 2, normal(*IMAGE)),
    Case("reshape-to_0d", *[lambda x: x.reshape(())] * 2, normal(1, 1)),
    Case("reshape-from_0d", *[lambda x: x.reshape(1, 1)] * 2, normal()),
    Case("flatten", lambda x: ops.flatten(x, 1), lambda x: x.reshape(len(x), -1), normal(*IMAGE)),
    Case("flatten-all", ops.flatten, np.ravel, normal(*IMAGE)),
    Case("flatten-0d", ops.flatten, np.ravel, normal()),
    Case("squeeze", lambda x: ops.squeeze(x, -2), lambda x: x[:, :, 0], normal(N, 5, 1, 3)),
    Case("unsqueeze", lambda x: ops.unsqueeze(x, -2), lambda x: x[..., None, :], normal(*IMAGE)),
    Case(
        "transpose", lambda x: ops.transpose(x, 0, -2), lambda x: x.swapaxes(0, -2), normal(*IMAGE)
    ),
    Case("transpose-then_reshape", *[lambda x: x.T.reshape(4, -1)] * 2, normal(*IMAGE)),
    Case(
        "permute-then_add",
        lambda x: x.permute(0, 1, 3, 2) + x,
        lambda x: x.swapaxes(2, 3) + x,
        normal(N, 5, 3, 3),
    ),
    Case(
        "permute-six_axes",
        lambda x: x.reshape(-1, 5, 3, 1, 2, 2).permute(0, 4, 2, 5, 3, 1),
        lambda x: x.reshape(-1, 5, 3, 1, 2, 2).transpose(0, 4, 2, 5, 3, 1),
        normal(*IMAGE),
    ),
    Case(
        "broadcast_to-0d",
        lambda x: ops.broadcast_to(x, (3, 1, 4)),
        lambda x: np.full((3, 1, 4), x),
        normal(),
    ),
    Case(
        "broadcast_to-new_axes",
        lambda x: ops.broadcast_to(x, (3, *x.shape)),
        lambda x: np.stack([x] * 3),
        normal(N, 4),
    ),
    *(
        Case(
            f"broadcast_to-batch_{kind}",
            lambda x, like: ops.broadcast_to(x, like.shape),
            lambda x, like: np.broadcast_to(x, like.shape),
            x,
            normal(N, 3, 4),
        )
        for kind, x in (
            ("float", normal(3, 1)),
            ("large", 2**53 + 1 + np.arange(4)),
            ("bool", booleans(3, 4)),
        )
    ),
    *(
        Case(
            f"concat-axis{axis}",
            lambda *xs, a=axis: ops.concat(xs, a),
            lambda *xs, a=axis: np.concatenate(xs, a),
            normal(*IMAGE),
            normal(*IMAGE),
        )
        for axis in (0, 1, -1)
    ),
    Case(
        "concat-mixed_types",
        lambda *xs: ops.concat(xs),
        lambda *xs: np.concatenate(xs),
        normal(3),
        np.arange(4),
    ),
    Case(
        "stack",
        lambda *xs: ops.stack(xs, -1),
        lambda *xs: np.stack(xs, -1),
        normal(*IMAGE),
        normal(*IMAGE),
    ),
    Case("stack-0d", lambda *xs: ops.stack(xs), lambda *xs: np.stack(xs), normal(), normal()),
    Case(
        "split-sizes",
        lambda x: ops.concat(ops.split(x, [1, 3, 1], 1)[::-1], 1),
        lambda x: x[:, [4, 1, 2, 3, 0]],
        normal(*IMAGE),
    ),
    Case(
        "split-short_last", lambda x: ops.split(x, 3, -1)[1], lambda x: x[..., 3:], normal(*IMAGE)
    ),
    Case(
        "concat-of_a_reshaped_permutation",
        lambda x: ops.concat([x.permute(0, 2, 1).reshape(-1, 4, 1, 3)] * 2, 1),
        lambda x: np.concatenate([x.transpose(0, 2, 1).reshape(-1, 4, 1, 3)] * 2, 1),
        normal(N, 3, 4),
    ),
    Case(
        "broadcast-both_from_two_ranks",
        lambda x, y: ops.stack([x + y, y - x, x * y, y / x, x / y]).transpose(0, 1),
        lambda x, y: np.stack([x + y, y - x, x * y, y / x, x / y], 1),
        *(normal(N, 1, 1, 5, shift=5), normal(4, 5, shift=5)),
    ),
    Case(
        "pad-infinite",
        lambda x: ops.pad(x, [(1, 2)], -np.inf),
        lambda x: np.pad(x, [(0, 0), (1, 2)], constant_values=-np.inf),
        normal(N, 3),
        gradients=lambda g, x: [g[:, 1:4]],
    ),
    Case("full", lambda x: ops.full(x.shape, 2.5), lambda x: np.full(x.shape, 2.5), normal(N, 3)),
    Case("full-large", lambda: ops.full((3,), 2**53 + 1, "int64"), lambda: np.full(3, 2**53 + 1)),
    Case("zeros", lambda: ops.zeros((3, 1), "int32"), lambda: np.zeros((3, 1), np.int32)),
    Case("ones", lambda: ops.ones(()), lambda: np.ones(())),
    Case("arange", lambda: ops.arange(1, 9, 3), lambda: np.array([1, 4, 7])),
    Case("arange-float", lambda: ops.arange(3, dtype="float32"), lambda: np.array([0.0, 1, 2])),
    Case("tensor", lambda: ops.tensor([[1.5, -2]]), lambda: np.array([[1.5, -2]])),
    Case("tensor-bytes", lambda: ops.tensor(np.uint8([0, 255])), lambda: np.int32([0, 255])),
    Case("tensor-bool", lambda: ops.tensor(True), lambda: True),
]

MANY_AXES = normal(N, 3, 1, 2, 2, 3)
CASES += [
    Case("six_axes-softmax", ops.softmax, lambda x: special.softmax(x, -1), MANY_AXES),
    Case(
        "six_axes-activations",
        lambda x: ops.sigmoid(ops.relu(x)),
        lambda x: special.expit(x * (x > 0)),
        MANY_AXES,
    ),
    Case("six_axes-reductions", *[lambda x: x.sum((1, 4)) + x.max((1, 3))] * 2, MANY_AXES),
    Case("six_axes-slice", *[lambda x: x[:, 1:, ..., :2]] * 2, MANY_AXES),
    Case(
        "six_axes-concat",
        lambda x: ops.concat([x, x], 3),
        lambda x: np.concatenate([x, x], 3),
        MANY_AXES,
    ),
    Case(
        "six_axes-broadcast_to",
        lambda x: ops.broadcast_to(x, (*x.shape[:2], 4, 2, 2, 3)),
        lambda x: x.repeat(4, 2),
        MANY_AXES,
    ),
]
