"""Graphs with free lengths, against the same code at fixed lengths."""

import json

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unitrain import ops
from unitrain.errors import ConfigError, ShapeError
from unitrain.export.onnx_writer import to_onnx
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.lengths import LengthFinder
from unitrain.ops.free_sizes import Length, evaluate, parse_size
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Spec

TABLE = np.arange(40.0).reshape(10, 4)
SEEN = 6
# Each with the range of lengths that it allows.
FUNCTIONS = {
    "arange": (lambda x: x + ops.arange(x.shape[1])[:, None], 1, None),
    "arange from 2": (lambda x: x[:, 2:, 0] * ops.arange(2, x.shape[1]), 3, None),
    "table": (lambda x: x + ops.tensor(TABLE)[: x.shape[1]], 1, 10),
    "shifted": (lambda x: x[:, 1:] - x[:, :-1], 2, None),
    "ends": (lambda x: x[:, 0] + x[:, -1] + x[:, [1, -2]].sum(1), 2, None),
    "truncated": (lambda x: x[:, :8], 1, 8),
    "head": (lambda x: x[:, :3], 3, None),
    "mean by hand": (lambda x: x.sum(1) / x.shape[1] + x.shape[1] * x.mean(1), 1, None),
    "class token": (
        lambda x: ops.concat([ops.ones((x.shape[0], 1, 4)), x], 1) @ ops.tensor(TABLE.T),
        1,
        None,
    ),
    "zeros": (lambda x: ops.zeros((x.shape[0], x.shape[1], x.shape[1])) + x[..., :1], 1, None),
    "flat": (lambda x: x.reshape(x.shape[0], -1).reshape(-1, x.shape[1], 2, 2), 1, None),
    "last token": (lambda x: x[ops.arange(x.shape[0]), x[..., 0].argmax(1)], 1, None),
    "causal": (lambda x: ops.scaled_dot_product_attention(x, x, x, is_causal=True), 1, None),
    "convolved": (lambda x: ops.conv1d(x.transpose(1, 2), ops.ones((2, 4, 3))), 3, None),
    "branch": (lambda x: x if x.shape[1] == 1 else -x, 2, None),
}


def batch(rows, length):
    return np.random.default_rng(length).standard_normal((rows, length, 4), np.float32)


def stored(function):
    specs, lengths = {"x": Spec.of(batch(2, SEEN))}, {"L": Length([("x", 1)], [SEEN])}
    graph = FrozenModel.trace(lambda x: {"y": function(x)}, specs, {}, lengths).graph
    document, constants = graph.to_json()
    return FrozenModel.restore(Graph.from_json(json.loads(json.dumps(document)), constants), {})


def assert_right_at_other_lengths(name, run):
    function, low, high = FUNCTIONS[name]
    for x in (batch(3, low), batch(1, SEEN + 1), batch(2, high or 17)):
        np.testing.assert_allclose(run(x), on_host(function)(x), rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_stored_graph_and_its_onnx_take_any_length_in_their_range(name):
    frozen = stored(FUNCTIONS[name][0])
    length = frozen.graph.lengths["L"]
    assert (frozen.graph.fixed_batch, length.low, length.high) == (None, *FUNCTIONS[name][1:])
    assert_right_at_other_lengths(name, lambda x: on_host(frozen)(x=x)["y"])
    for opset in (11, 17):
        session = onnxruntime.InferenceSession(
            to_onnx(frozen.graph, {}, opset=opset).SerializeToString()
        )
        assert_right_at_other_lengths(name, lambda x, s=session: s.run(None, {"x": x})[0])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "causal" else pytest.mark.slow_on("mindspore"))
        for name in FUNCTIONS
    ],
)
def test_native_exports_take_any_length_in_their_range(name, backend, tmp_path):
    path = tmp_path / ("model.mindir" if backend.name == "mindspore" else "model")
    backend.export(stored(FUNCTIONS[name][0]).graph, {}, path, "{}")
    exported = backend.load_export(path)
    assert_right_at_other_lengths(name, lambda x: exported.run({"x": x})[0])


def test_a_length_outside_the_range_is_refused():
    with pytest.raises(ShapeError, match="a length from 1 to 10 on axis 1 of x, not 11"):
        on_host(stored(FUNCTIONS["table"][0]))(x=batch(1, 11))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.shape[1] ** 0.5,
        lambda x: x + np.arange(x.shape[1])[:, None],
        lambda x: x[:, ::2],
        lambda x: ops.stack([x[:, t] for t in range(x.shape[1])]),
        lambda x: x.reshape(x.shape[0], x.shape[1] // 2, 8),
        lambda x: x if x.shape[1] == SEEN else -x,
        lambda x: x * {SEEN: 2}[x.shape[1]],
    ],
)
def test_a_use_that_holds_for_one_length_fixes_it_with_a_warning(function, caplog):
    frozen = stored(function)
    assert (frozen.graph.lengths, frozen.graph.fixed_batch) == ({}, None)
    assert "Exports will take each x in shape (6, 4) only" in caplog.text
    x = batch(3, SEEN)
    np.testing.assert_array_equal(on_host(frozen)(x=x)["y"], on_host(function)(x))


def test_a_fixed_batch_leaves_the_length_free(caplog):
    frozen = stored(lambda x: x - x[0])
    assert (frozen.graph.fixed_batch, list(frozen.graph.lengths)) == (2, ["L"])
    assert ["batches of 2 only" in message for message in caplog.messages] == [True]
    np.testing.assert_array_equal(on_host(frozen)(x=batch(2, 9))["y"].numpy()[0], 0)


SIZES = st.recursive(
    st.sampled_from(["L", "L2", "1", "3", "11"]),
    lambda inner: st.builds("({}{}{})".format, inner, st.sampled_from("+-*"), inner),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(SIZES, SIZES)
def test_sizes_compute_as_integers_do(first, second):
    values = {"L": 7, "L2": 101}
    a, b = (eval(text, {name: parse_size(name) for name in values}) for text in (first, second))
    assert evaluate(parse_size(repr(a)), values) == eval(first, dict(values))
    if "0" not in (repr(a), repr(b)):
        assert repr(a * b // b) == repr(a)


def shapes(**sizes):
    return {name: np.zeros(shape) for name, shape in sizes.items()}


def test_axes_that_vary_together_share_a_length():
    finder = LengthFinder(shapes(ids=(2, 5), mask=(2, 5, 5), target=(2, 5), fixed=(2, 5)), {})
    assert finder.lengths() == {}
    finder.note(shapes(ids=(1, 7), mask=(1, 7, 7), target=(1, 3), fixed=(1, 5)))
    assert finder.lengths() == {
        "L": Length([("ids", 1), ("mask", 1), ("mask", 2)], [5, 7]),
        "L2": Length([("target", 1)], [5, 3]),
    }


def test_a_task_may_declare_an_axis_that_never_varies():
    finder = LengthFinder(shapes(ids=(2, 5)), {"ids": {1: "tokens"}})
    assert finder.lengths() == {"tokens": Length([("ids", 1)], [5])}
    for bad in ({"text": {1: "L"}}, {"ids": {2: "L"}}, {"ids": {1: "N"}}):
        with pytest.raises(ConfigError):
            LengthFinder(shapes(ids=(2, 5)), bad)
