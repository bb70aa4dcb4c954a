"""A neutral model as an ordinary Layer."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import paddle

from unitrain.backend import Lowerings
from unitrain.interop.stored import native_models
from unitrain.ops.free_sizes import BATCH, evaluate, is_symbolic
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array, Spec
from unitrain.ops.variables import Parameter, Variable
from unitrain_paddle import cpu, export
from unitrain_paddle.lowering import lowering


class ConvertedLayer(paddle.nn.Layer):  # type: ignore[misc]
    """Its sublayers only hold the weights, so that these have the neutral model's names."""

    def __init__(self, training: Graph, evaluation: Graph, on_cpu: bool) -> None:
        super().__init__()
        self._graphs, self._on_cpu = (evaluation, training), on_cpu

    def forward(self, x: Handle, *more: Handle) -> Any:
        return _run(self, (x, *more))


def to_layer(
    training: Graph, evaluation: Graph, state: Mapping[str, Variable], on_cpu: bool
) -> ConvertedLayer:
    layer = ConvertedLayer(training, evaluation, on_cpu)
    for name, variable in state.items():
        *path, last = name.split(".")
        holder = layer
        for part in path:
            children = dict(holder.named_children())
            holder = (
                children[part] if part in children else holder.add_sublayer(part, paddle.nn.Layer())
            )
        if isinstance(variable, Parameter):
            value = paddle.nn.initializer.Assign(variable.numpy())
            settings = paddle.ParamAttr(initializer=value, trainable=variable.trainable)
            holder.add_parameter(
                last, holder.create_parameter(variable.shape, settings, variable.dtype)
            )
        else:
            holder.register_buffer(last, paddle.to_tensor(variable.numpy()))
    return layer


@paddle.jit.not_to_static  # type: ignore[untyped-decorator]
def _run(layer: ConvertedLayer, inputs: Sequence[Handle]) -> Any:
    """Under `to_static` this adds the same ops to a program, and needs no rewriting for that."""
    graph = layer._graphs[layer.training]
    lowerings = cpu.lowering if layer._on_cpu else lowering
    if not paddle.in_dynamic_mode():
        lowerings = lowering if layer.training else export.lowering
    values = dict(zip(graph.inputs.values(), inputs, strict=True))
    for name, value in graph.state.items():
        # Under `to_static`, this lookup is what turns a parameter into a value of the program.
        values[value] = functools.reduce(paddle.nn.Layer.__getattr__, name.split("."), layer)
    values |= {value: paddle.assign(array) for value, array in graph.constants.items()}
    for node in graph.nodes:
        operands = [values[value] for value in node.inputs]
        results = _lower(lowerings, _for_batch(node.call, inputs[0].shape[0]), operands)
        values.update(zip(node.outputs, results, strict=True))
    outputs = tuple(values[value] for value in graph.outputs.values())
    return outputs if len(outputs) > 1 else outputs[0]


def _lower(lowerings: Lowerings, call: Call, operands: Sequence[Handle]) -> list[Handle]:
    if call.op == "random_like":
        return [paddle.rand(paddle.shape(operands[0]), "float32")]
    return lowerings.lower(call, call, operands)


def _for_batch(call: Call, batch: int) -> Call:
    """Batch norm's lowering counts the rows. In a program for any batch, Paddle says -1."""

    def sized(spec: Spec) -> Spec:
        return spec._replace(shape=evaluate(spec.shape, {BATCH: batch}))

    if batch < 0:
        return call
    return call._replace(
        inputs=tuple(map(sized, call.inputs)), outputs=tuple(map(sized, call.outputs))
    )


def save_with_jit(graph: Graph, weights: Mapping[str, Array], prefix: Path) -> None:
    """Write an inference model by Paddle's own route, the only one that takes a user's Layer."""
    state = {name: Parameter(weights[name]) for name in graph.state}
    layer = to_layer(graph, graph, state, on_cpu=True)
    # jit.save stores only the weights that it finds under the Layer.
    layer.add_sublayer("native models", paddle.nn.LayerList(native_models(graph, "paddle")))
    layer.eval()
    specs = [
        paddle.static.InputSpec([None if is_symbolic(s) else s for s in shape], dtype, name)
        for name, (_, (shape, dtype)) in graph.inputs.items()
    ]
    paddle.jit.save(layer, str(prefix), specs)
