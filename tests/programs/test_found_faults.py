"""Faults that lie between ops, each with the smallest program that had it."""

import numpy as np
import pytest

import unitrain
from tests.programs.oracle import expected_results
from tests.programs.program import Assign, Compute, Gradient, Program, Update, When
from tests.programs.targets import fault_on
from unitrain import nn, ops
from unitrain.graph.executor import on_host


def gradient(name, watched, *lines, weighted=True):
    body = tuple(Compute(*line.split(" = ", 1)) for line in lines)
    return Gradient(name, tuple(watched.split()), body, weighted)


def program(shapes, *body, optimizer="SGD"):
    return Program(0, shapes, body, (optimizer, {"lr": 0.1}))


WINDOW = "stride=(1, 1), padding=(0, 0), dilation=(1, 1)"
WIDE = "padding=(2, 2), dilation=(2, 2)"
PAIR = {"w0": (2,), "w1": (2,), "t2": (2,), "t3": (2,), "p9": (), "p8": ()}
PRODUCT = gradient("g4", "w0", "t2 = w0 * w1", weighted=False)
HALVE = When("p9", (Assign("w1", "0.5"),))
ACTIVATIONS = ("sigmoid", "tanh", "relu", "silu", "gelu", "hardswish")
PROGRAMS = {
    "a transposed product": program(
        {"x0": (6, 4), "w1": (5, 4), "t2": (6, 5), "t3": (5, 6)},
        gradient("g4", "x0 w1", "t2 = ops.linear(x0, w1)", "t3 = ops.permute(t2, (1, 0))"),
    ),
    "a linear layer with one input": program(
        {"x0": (64, 1), "w1": (32, 1), "w2": (32,), "t3": (64, 32), "t5": (64, 32)},
        Compute("t5", "ops.linear(x0, w1, w2)"),
        gradient("g4", "w1 w2", "t3 = ops.linear(x0, w1, w2)"),
    ),
    **{
        f"{name} before a permutation of six axes": program(
            {"w0": (2, 3, 2, 4, 2, 3), "t1": (2, 3, 2, 4, 2, 3), "t2": (2, 3, 4, 2, 2, 3)},
            gradient(
                "g3", "w0", f"t1 = ops.{name}(w0)", "t2 = ops.permute(t1, (0, 1, 3, 2, 4, 5))"
            ),
        )
        for name in ACTIVATIONS
    },
    "a slice of a grouped convolution": program(
        {"x0": (2, 16, 8, 8), "w1": (16, 4, 3, 3), "t2": (2, 16, 6, 6), "t3": (2, 2, 6, 6)},
        gradient("g4", "x0 w1", f"t2 = ops.conv2d(x0, w1, {WINDOW}, groups=4)", "t3 = t2[:, 1:3]"),
    ),
    "a slice of a depthwise convolution": program(
        {"x0": (3, 8, 4, 9), "w1": (8, 1, 4, 2), "t2": (3, 8, 2, 11), "t3": (3, 1, 2, 11)},
        Compute("t2", f"ops.conv2d(x0, w1, stride=(1, 1), {WIDE}, groups=8)"),
        Compute("t3", "t2[:, 7:8]"),
    ),
    "two convolutions of the same operands": program(
        {"x0": (2, 8, 9, 9), "w1": (8, 8, 3, 3), "t2": (2, 8, 7, 7), "t3": (2, 8, 7, 7)},
        gradient(
            "g4",
            "x0 w1",
            f"t2 = ops.conv2d(x0, w1, {WINDOW}, groups=1)",
            "t3 = ops.conv2d(x0, w1, stride=(1, 1), padding=(1, 1), dilation=(2, 2), groups=1)",
        ),
    ),
    "a gradient that equals a variable": program(PAIR, PRODUCT, HALVE),
    "a gradient after a condition": program(
        PAIR, HALVE, PRODUCT, When("p8", (Update(("g4_w0",)),))
    ),
    "a gradient in a condition after a write": program(
        PAIR, Assign("w1", "w1 * 2"), When("p9", (PRODUCT, Update(("g4_w0",))))
    ),
    "a result that equals a variable": program(
        PAIR, gradient("g4", "w0", "t2 = w1 * 1.0", "t3 = w0 * w0"), HALVE
    ),
    "a zero gradient that is used": program(
        PAIR, gradient("g4", "w0", "t2 = w1 * w1"), Compute("t3", "ops.sigmoid(g4_w0)"), HALVE
    ),
    "a read after nested conditions": program(
        PAIR, When("True", (HALVE,)), Compute("t2", "w1[::-1]")
    ),
    "writes on both sides of a gradient": program(
        {**PAIR, "x5": (2,)},
        Assign("w0", "w0 - x5"),
        gradient("g4", "x5", "t2 = ops.sin(x5)"),
        Assign("w0", "w0 + x5"),
    ),
    "writes that must keep their order around a gradient": program(
        {**PAIR, "x5": (2,)},
        Assign("w0", "w1"),
        gradient("g4", "x5", "t2 = ops.sin(x5)"),
        Assign("w0", "w0 + g4_x5"),
        Assign("w1", "w0"),
    ),
    "a norm's weight that is written after its gradient": program(
        {"x0": (1, 1, 3, 1), "t5": (1, 1, 3, 1), **dict.fromkeys(("b1", "v2", "w3", "w4"), (1,))},
        gradient("g6", "x0", "t5 = ops.batch_norm(x0, b1, v2, w3, w4, training=True)"),
        Assign("w3", "w3 * 0.5"),
    ),
}


@pytest.mark.parametrize("target", ["graph", "plain-graph"])
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow_on("mindspore", target="plain-graph")
def test_a_program_that_was_wrong_is_right(backend_name, target, name):
    assert fault_on(backend_name, target, PROGRAMS[name], expected_results(PROGRAMS[name])) is None


CONVOLVED = {"x0": (2, 4, 2, 1), "w1": (8, 4, 1, 1), "w2": (8,)}
EXPORTS = {
    "a leaky ReLU after a convolution": program(
        CONVOLVED,
        Compute("t3", f"ops.conv2d(x0, w1, w2, {WINDOW}, groups=1)"),
        Compute("t4", "ops.leaky_relu(t3, 0.1)"),
    ),
    "windows that lie in the padding": program(
        {**CONVOLVED, "x0": (6, 32, 2, 1), "w1": (8, 32, 1, 1)},
        Compute("t3", f"ops.conv2d(x0, w1, w2, stride=(1, 3), {WIDE}, groups=1)"),
    ),
    "a product with a wider addend": program(
        {"x0": (1, 4, 3), "w1": (1, 3, 1), "x2": (1, 1, 3)},
        Compute("t3", "ops.matmul(x0, w1) + x2"),
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_that_was_wrong_is_right(backend_name, name):
    assert fault_on(backend_name, "export", EXPORTS[name], expected_results(EXPORTS[name])) is None


@pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)
def test_only_the_chosen_ops_run_on_onednn(backend, monkeypatch):
    """oneDNN's log_softmax takes time quadratic in the classes, and its product is wrong."""
    import paddle

    from unitrain_paddle.running import Runner

    moved, run = set(), Runner.__call__

    def noting(self, feed):
        assert paddle.get_flags("FLAGS_use_onednn") == {"FLAGS_use_onednn": False}
        names = (op.name().partition(".") for op in self._program.global_block().ops)
        moved.update(name for dialect, _, name in names if dialect == "onednn_op")
        return run(self, feed)

    monkeypatch.setattr(Runner, "__call__", noting)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(8), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(32, 50_257)).init(0)

    def step(x):
        return ops.value_and_grad(lambda: ops.log_softmax(model(x)).mean(), model.parameters())[0]

    assert unitrain.compile(step, backend)(np.ones((2, 3, 20, 20))).item() < 0
    assert moved == {
        f"{op}{end}" for op in ("conv2d", "batch_norm", "swish") for end in ("", "_grad")
    }


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_large_integers_are_divided_and_added_exactly(backend, mode, dtype):
    most = np.iinfo(dtype).max
    x = np.array([most // 2 + 4, -(most // 2) - 4, most, -most, 74 - most // 2], dtype)
    y = np.array([7, 3, most // 2 + 2, -5, most], dtype)

    def compute(x, y):
        return x // y, x % y, x % 7, x.sum(), ops.stack([x, -(x // 2)]).sum(0)

    expected = x // y, x % y, x % 7, x.sum(), x - x // 2
    for run in (unitrain.compile(compute, backend, mode), on_host(compute)):
        assert [result.numpy().tolist() for result in run(x, y)] == [e.tolist() for e in expected]
