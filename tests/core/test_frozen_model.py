"""A model that is stored as a graph runs without its code."""

import dataclasses
import json

import numpy as np
import onnxruntime
import pytest

import unitrain
from tests.conformance.case import assert_matches
from tests.conformance.cases import CASES
from tests.conformance.targets import check_export, freeze
from unitrain import nn
from unitrain.errors import CheckpointError
from unitrain.export.onnx_writer import to_onnx
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Spec

X = np.arange(6.0).reshape(2, 3)


def stored_and_restored(frozen):
    document, constants = frozen.graph.to_json()
    graph = Graph.from_json(json.loads(json.dumps(document, allow_nan=False)), constants)
    assert graph.nodes == [
        dataclasses.replace(node, source=node.source.rpartition("/")[2])
        for node in frozen.graph.nodes
    ]
    return FrozenModel.restore(graph, frozen.weights())


def trace(function, names=None):
    return FrozenModel.trace(
        lambda x: {"y": function(x)}, {"x": Spec((2, 3), "float32")}, names or {}
    )


def test_every_portable_case_survives_json_at_any_batch():
    cases = [case for case in CASES if case.portable]
    frozen, feeds = freeze(cases)
    run = on_host(stored_and_restored(frozen))
    for case, *results in zip(cases, *(run(**feed).values() for feed in feeds), strict=True):
        check_export(case, results)


def test_restored_model_runs_on_a_backend_with_its_weights_by_name(backend, mode):
    layer = nn.Linear(3, 2).init(0)
    restored, state = stored_and_restored(trace(layer, layer.variables())), layer.state()
    assert set(restored.weights()) == {"weight", "bias"}
    result = unitrain.compile(restored, backend, mode)(x=X[:1])
    assert_matches(result["y"], X[:1] @ state["weight"].T + state["bias"])


@pytest.mark.parametrize(
    "function",
    [lambda x: x / x.shape[0], lambda x: x - x[0], lambda x: x[::-1], lambda x: x * len(x)],
    ids=["divided", "indexed", "reversed", "length"],
)
def test_computing_with_the_batch_size_fixes_it_with_a_warning(function, caplog):
    frozen = stored_and_restored(trace(function))
    assert frozen.graph.fixed_batch == 2
    assert __file__ in caplog.text
    assert "batches of 2 only" in caplog.text
    assert_matches(on_host(frozen)(x=X)["y"], function(X))
    session = onnxruntime.InferenceSession(to_onnx(frozen.graph, {}).SerializeToString())
    assert session.get_inputs()[0].shape == [2, 3]
    assert_matches(session.run(None, {"x": np.float32(X)})[0], function(X))


def test_constant_with_a_row_for_each_sample_fixes_the_batch_too():
    frozen = trace(lambda x: x + X)
    assert frozen.graph.fixed_batch == 2
    assert_matches(on_host(frozen)(x=X)["y"], 2 * X)


@pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)
def test_fixed_batch_exports_to_mindir(backend, tmp_path):
    backend.export(trace(lambda x: x - x[0]).graph, {}, tmp_path / "model.mindir", "{}")
    exported = backend.load_export(tmp_path / "model.mindir")
    assert_matches(*exported.run({"x": np.float32(X)}), X - X[0])


def test_graph_with_an_unknown_op_asks_for_an_upgrade():
    graph = trace(abs).graph
    graph.nodes[0] = dataclasses.replace(graph.nodes[0], op="teleport")
    with pytest.raises(CheckpointError, match="lacks: teleport"):
        FrozenModel.restore(graph, {})
