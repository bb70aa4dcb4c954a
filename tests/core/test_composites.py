"""Composite ops: one node in a stored graph, and a decomposition wherever no kernel is fused."""

import math

import numpy as np
import pytest

from unitrain import ops
from unitrain.errors import ShapeError
from unitrain.graph import executor
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.function import Function
from unitrain.graph.replay import decomposed
from unitrain.graph.tracer import Tracer
from unitrain.ops.primitive import PRIMITIVES, composite
from unitrain.ops.spec import Spec

X = np.float32([[3, 4], [6, 8]])


def test_a_stored_graph_keeps_them_whole_and_an_export_does_not():
    def model(x, labels):
        x = ops.rms_norm(ops.scaled_dot_product_attention(x, x, x), ops.tensor(np.ones(4)))
        return {"y": ops.cross_entropy(x, labels, reduction="none")}

    specs = {"x": Spec((2, 3, 4), "float32"), "labels": Spec((2, 4), "int64")}
    graph = FrozenModel.trace(model, specs, {}).graph
    assert [node.op for node in graph.nodes] == ["attention", "rms_norm", "cross_entropy"]
    assert not any(PRIMITIVES[node.op].decomposition for node in decomposed(graph).nodes)


def test_a_runtime_gets_the_calls_that_it_fuses(monkeypatch):
    class Fusing(executor._NumpyRuntime):
        def fuses(self, call):
            return call.op == "rms_norm" and call.inputs[0].ndim == 2

    monkeypatch.setitem(executor.lowering.table, "rms_norm", lambda call, x, weight, eps: -x)
    function = Function(lambda x: ops.rms_norm(x, ops.ones((2,))), Fusing("float32"))
    np.testing.assert_array_equal(function(X), -X)
    np.testing.assert_allclose(function(X[0]), X[0] / 12.5**0.5, rtol=1e-6)


def test_an_op_may_have_several_results(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "sin_and_cos", None)
    both = composite("sin_and_cos", lambda x: (x, x))(lambda x: (ops.sin(x), ops.cos(x)))
    frozen = FrozenModel.trace(
        lambda x: dict(zip("ab", both.run(x), strict=True)), {"x": Spec.of(X)}, {}
    )
    assert [len(node.outputs) for node in frozen.graph.nodes] == [2]
    results = executor.on_host(frozen)(x=X)
    np.testing.assert_allclose([results["a"], results["b"]], [np.sin(X), np.cos(X)], rtol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"label_smoothing": 0.1}, {"ignore_index": -100}])
def test_cross_entropy_makes_only_the_log_probabilities_as_large_as_the_logits(settings):
    specs = {"x": Spec((2048, 151_936), "float32"), "labels": Spec((2048,), "int64")}
    graph = Tracer().trace(lambda x, labels: {"y": ops.cross_entropy(x, labels, **settings)}, specs)
    large = [node.op for node in graph.nodes if math.prod(node.outputs[0].spec.shape) > 2048]
    assert large == ["log_softmax"]


@pytest.mark.parametrize(
    ("heads", "settings", "message"),
    [
        (3, {"enable_gqa": True}, "a multiple of that"),
        (4, {}, "cannot broadcast"),
        (2, {"causal_offset": 1}, "without is_causal"),
    ],
)
def test_attention_refuses_what_does_not_fit(heads, settings, message):
    attend = executor.on_host(lambda q, k: ops.scaled_dot_product_attention(q, k, k, **settings))
    with pytest.raises(ShapeError, match=message):
        attend(np.zeros((1, heads, 3, 4)), np.zeros((1, 2, 3, 4)))
