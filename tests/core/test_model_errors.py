"""A mistake in model code is reported at its line, in the same words everywhere."""

import inspect

import numpy as np
import pytest

import unitrain
from unitrain import nn, ops
from unitrain.backend import Lowerings
from unitrain.errors import BackendError, ModelError, ShapeError
from unitrain.graph import executor
from unitrain.graph.executor import on_host


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}, line {first + next(n for n, line in enumerate(lines) if text in line)}"


class Block(nn.Module):
    def __init__(self):
        self.fc = nn.Linear(3, 4)

    def forward(self, x):
        return x + self.fc(x)


class Net(nn.Module):
    def __init__(self):
        self.blocks = [Block()]

    def forward(self, x):
        return self.blocks[0](x)


def message(kind, function, *arrays):
    with pytest.raises(kind) as caught:
        function(*arrays)
    return str(caught.value)


def test_shape_mistake_names_line_module_and_both_shapes(backend, mode):
    run, line = unitrain.compile(Net().init(0), backend, mode), line_of(Block.forward, "return")
    assert message(ShapeError, run, np.ones((2, 3))) == (
        f"{line}, in blocks.0 (Block): add cannot broadcast shapes (2, 3) and (2, 4).\n"
        "Counted from the last axis, sizes must be equal or 1."
    )
    assert message(ShapeError, run, np.ones((2, 5))).startswith(
        f"{line}, in blocks.0.fc (Linear): "
        "linear got an input of shape (2, 5) and a weight of shape (4, 3).\n"
    )


def test_shape_mistake_under_a_gradient_is_reported_alike(backend, mode):
    model = Net().init(0)

    def step(x):
        return ops.value_and_grad(lambda: model(x).sum(), model.parameters())

    x = np.ones((2, 3))
    expected = message(ShapeError, on_host(model), x)
    assert message(ShapeError, unitrain.compile(step, backend, mode), x) == expected


def test_mistake_in_a_sequential_points_to_where_the_layer_was_made():
    def build():
        return nn.Sequential(
            nn.Conv2d(3, 4, 1),
            nn.Conv2d(5, 6, 1),
        )

    assert message(ShapeError, on_host(build().init(0)), np.ones((1, 3, 2, 2))).startswith(
        f"{line_of(build, '(5, 6')}, in 1 (Conv2d): conv2d got an input of shape (1, 4, 2, 2)"
    )


def test_branch_on_a_value_needs_eager_mode(backend):
    def function(x):
        if x.sum() > 0:
            return x
        return -x

    text = message(ModelError, unitrain.compile(function, backend), [1.0])
    assert text.startswith(line_of(function, "if x"))
    assert "mode=eager" in text
    eager = unitrain.compile(function, backend, "eager")
    assert [eager([x]).item() for x in (2.0, -3.0)] == [2, 3]


def test_tensor_from_inside_a_condition_cannot_leave_it(backend):
    def function(x):
        inside = []
        ops.when(x > 0, lambda: inside.append(x * 2))
        return inside[0] + 1

    assert "inside ops.when" in message(ModelError, unitrain.compile(function, backend), 1.0)


def test_failure_of_a_kernel_names_the_line_and_the_op(monkeypatch):
    def failing(call, x):
        raise RuntimeError("out of memory\n  a long C++ stack")

    def function(x):
        return ops.exp(x)

    monkeypatch.setitem(executor.lowering.table, "exp", failing)
    assert message(ModelError, on_host(function), [1.0]).startswith(
        f"{line_of(function, 'return')}: the framework failed in exp(float32 (1,)): out of memory\n"
        "Check"
    )


def test_op_that_a_target_lacks_is_named(monkeypatch):
    monkeypatch.setattr(executor, "lowering", Lowerings("NumPy"))
    assert "NumPy cannot compute the op exp" in message(BackendError, on_host(ops.exp), 1.0)


MISTAKES = {
    r"position 3 is outside an axis of size 3": lambda x: x[:, 3],
    r"position -3 is outside an axis of size 2": lambda x: ops.take(x, [0, -3]),
    r"there are no positions": lambda x: x[[]],
    r"positions must be integers, not booleans": lambda x: x[x > 0],
    r"leaves nothing of axis 0": lambda x: x[2:],
    r"the index names 3 axes": lambda x: x[0, 0, 0],
    r"axis 2 does not exist": lambda x: x.sum(2),
    r"reshape cannot turn shape \(2, 3\) into \(4, -1\)": lambda x: x.reshape(4, -1),
    r"matmul cannot multiply shapes \(2, 3\) and \(2, 3\)": lambda x: x @ x,
    r"concat cannot join shapes \(2, 3\) and \(3, 2\)": lambda x: ops.concat([x, x.T]),
    r"max_pool2d got an input of shape \(2, 3\)": lambda x: ops.max_pool2d(x, 2),
    r"smaller than its window": lambda x: ops.avg_pool2d(x[None, None], 3),
    r"resize has no mode 'cubic'": lambda x: ops.resize(x[None, None], 3, "cubic"),
    r"logical_and takes booleans": lambda x: x & x,
    r"cross_entropy got logits of shape \(2, 3\)": lambda x: ops.cross_entropy(x, ops.arange(3)),
    r"one value for each channel": lambda x: nn.BatchNorm(3)(x[:1]),
    r"cannot be assigned float32 \(2, 3\)": lambda x: nn.Buffer([1.0]).assign(x),
    r"not one boolean": lambda x: ops.when(x > 0, print),
    r"used as a single value": bool,
}


@pytest.mark.parametrize("text", MISTAKES)
def test_mistake_is_refused_before_any_kernel_runs(text):
    with pytest.raises(ShapeError, match=text):
        on_host(MISTAKES[text])(np.ones((2, 3)))


def test_tensors_belong_to_one_call():
    earlier = on_host(lambda x: x + 1)(1.0)
    assert "another call" in message(ModelError, on_host(lambda x: x + earlier), 1.0)
    assert "only inside a compiled function" in message(ModelError, lambda: earlier + 1)


def test_model_without_values_asks_for_init():
    assert "model.init(seed)" in message(ModelError, on_host(Block().fc), np.ones((2, 3)))
