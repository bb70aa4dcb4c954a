"""Writing ONNX straight from the graph, with no framework involved."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from unitrain.errors import ExportError
from unitrain.export.config import DEFAULT_OPSET
from unitrain.export.onnx_builder import Builder, element_type
from unitrain.export.onnx_lowering import lowering
from unitrain.graph.replay import decomposed
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.ir import Graph, Value
from unitrain.ops.spec import as_array


def to_onnx(
    graph: Graph,
    weights: Mapping[str, Any],
    metadata: Mapping[str, str] | None = None,
    opset: int = DEFAULT_OPSET,
) -> onnx.ModelProto:
    graph, w = decomposed(graph, keep=lowering.table), Builder(opset)
    names = {value: name for name, value in graph.inputs.items()}
    names |= {
        value: w.constant(as_array(weights[name]), name=name) for name, value in graph.state.items()
    }
    names |= {value: w.constant(array) for value, array in graph.constants.items()}
    for node in graph.nodes:
        w.call, w.scope = node.call, node.module
        results = lowering.lower(w, w.call, [names[value] for value in node.inputs])
        names.update(zip(node.outputs, results, strict=True))
    w.nodes += _naming(graph, (names[value] for value in graph.outputs.values()))
    ends = _described(graph.inputs), _described(graph.outputs)
    # The oldest IR version that fits the opset, because older runtimes refuse newer ones.
    model = helper.make_model_gen_version(
        helper.make_graph(w.nodes, "model", *ends, w.initializers),
        producer_name="unitrain",
        opset_imports=[helper.make_opsetid("", opset)],
    )
    return _finished(model, metadata or {})


def adopt_onnx(path: Path, graph: Graph, metadata: Mapping[str, str]) -> onnx.ModelProto:
    """Give another converter's file of `graph` the output names and the metadata of our own."""
    try:
        model = onnx.load(path)
    except (OSError, DecodeError) as error:
        raise _invalid(error) from error
    model.graph.node.extend(_naming(graph, (output.name for output in model.graph.output)))
    del model.graph.output[:]
    model.graph.output.extend(_described(graph.outputs))
    return _finished(model, metadata)


def _naming(graph: Graph, results: Iterable[str]) -> list[onnx.NodeProto]:
    pairs = zip(results, graph.outputs, strict=True)
    return [helper.make_node("Identity", [result], [name], name) for result, name in pairs]


def _described(values: Mapping[str, Value]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name, element_type(dtype), [repr(size) if is_symbolic(size) else size for size in shape]
        )
        for name, (_, (shape, dtype)) in values.items()
    ]


def _finished(model: onnx.ModelProto, metadata: Mapping[str, str]) -> onnx.ModelProto:
    helper.set_model_props(model, dict(metadata))
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise _invalid(error) from error
    return model


def _invalid(error: Exception) -> ExportError:
    return ExportError(
        f"The converted model is not valid ONNX: {str(error).splitlines()[0]}",
        "No file was written. Try a higher export.opset.",
    )
