"""`ops.recompute` changes nothing but the memory."""

import numpy as np
import pytest

from tests.conformance.case import assert_matches
from tests.conformance.reference import finite_differences
from unitrain import nn, ops
from unitrain.ops.precision import mixed_precision

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 3))


def called(function, *inputs):
    return function(*inputs)


def test_gradients_reach_inputs_and_all_that_is_closed_over(compiled):
    def loss(x, w, wrap, lib):
        shift, aside = lib.sin(x), []

        def block(h):
            inner = wrap(lambda: lib.tanh(h @ w + shift))
            aside.append((inner * inner).sum())
            return {"next": inner * h, "both": (inner, inner), "given": h, "best": h.argmax(1)}

        first = wrap(block, x)
        second = wrap(block, first["next"] + first["given"])
        total = wrap(lambda: (second["next"] * first["both"][0]).sum() + aside[0] * aside[1])
        wrap(lambda: lib.cos(w))
        return total

    weight, unused = nn.Parameter(W), nn.Parameter(W)

    def step(x):
        watched = {"x": x, "w": weight, "unused": unused}
        return ops.value_and_grad(lambda: loss(x, weight, ops.recompute, ops), watched)

    value, gradients = compiled(step)(X)
    assert_matches(value, loss(X, W, called, np))
    for position, name in enumerate("xw"):
        expected = finite_differences(lambda x, w: loss(x, w, called, np), [X, W], position)
        assert_matches(gradients[name], expected)
    assert not gradients["unused"].numpy().any()


class Block(nn.Module):
    def __init__(self):
        self.linear, self.norm = nn.Linear(3, 3, bias=False), nn.BatchNorm1d(3)
        self.calls = nn.Buffer(1.0)

    def forward(self, x):
        y = ops.dropout(self.norm(self.linear(x)), 0.3) * self.calls
        self.calls.assign(self.calls + 1)
        return ops.tanh(y) + x


def two_steps(compiled, wrap, amp=("O0",)):
    blocks = nn.Sequential(Block(), Block()).init(0)

    def step(x):
        def loss():
            with mixed_precision(*amp):
                y = x
                for block in (*blocks, blocks[0]):
                    y = wrap(lambda y, block=block: ops.relu(block(y) @ blocks[1].linear.weight), y)
                return (y * y).sum()

        return ops.value_and_grad(loss, blocks.parameters())

    function = compiled(step)
    function(X)
    value, gradients = function(X[::-1] * 2)
    return {
        "loss": value,
        **{f"gradient of {n}": g for n, g in gradients.items()},
        **blocks.state(),
    }


def test_masks_are_the_same_and_buffers_move_once(compiled):
    expected, found = (two_steps(compiled, wrap) for wrap in (called, ops.recompute))
    assert found["0.calls"] == 5
    for name, value in expected.items():
        assert_matches(found[name], value, name)


@pytest.mark.parametrize("backend_name", ["mindspore", "torch"], indirect=True)
def test_in_half_precision(compiled, backend):
    amp = "O2", backend.half_precisions[0]
    expected, found = (two_steps(compiled, wrap, amp) for wrap in (called, ops.recompute))
    # Gradients that meet at the edge of a region are added in another order.
    rounding = {"float16": 2.0**-10, "bfloat16": 2.0**-7}[amp[1]]
    assert_matches(found["loss"], expected["loss"])
    for name, value in expected.items():
        bound = 4 * rounding * np.abs(np.asarray(value)).max()
        np.testing.assert_allclose(found[name], value, atol=bound, err_msg=name)


def test_the_devices_own_random_numbers_are_not_drawn_again(compiled):
    def step(x):
        def loss():
            y = ops.recompute(lambda: ops.dropout(x, 0.5) * ops.uniform(x.shape))
            return y.sum(), y

        (_, y), gradients = ops.value_and_grad(loss, {"x": x})
        return y, gradients["x"]

    y, gradient = compiled(step, deterministic=False)(np.ones(200))
    assert 50 < np.count_nonzero(y) < 150
    assert_matches(gradient, y)


def test_it_may_read_a_result_of_an_earlier_gradient(compiled):
    def step(x, w):
        (_, y), _ = ops.value_and_grad(lambda: ((y := ops.sin(x)).sum(), y), {"x": x})
        return ops.value_and_grad(lambda: ops.recompute(ops.matmul, y, w).sum(), {"w": w})[1]

    assert_matches(compiled(step)(X, W)["w"], np.sin(X).T @ np.ones((4, 3)))
