"""A neutral model as an ordinary `torch.nn.Module`."""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from unitrain.ops.free_sizes import BATCH, evaluate
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Spec
from unitrain.ops.variables import Parameter, Variable
from unitrain_torch.lowering import lowering
from unitrain_torch.state import on_host


class ConvertedModule(torch.nn.Module):  # type: ignore[misc]
    """Its submodules only hold the weights, so that these have the neutral model's names."""

    def __init__(self, training: Graph, evaluation: Graph, state: Mapping[str, Variable]) -> None:
        super().__init__()
        self._graphs = evaluation, training
        for name, variable in state.items():
            self._hold(name, variable)
        # As buffers they follow the module to another device.
        for mode, graph in enumerate(self._graphs):
            for value, array in graph.constants.items():
                self.register_buffer(f"_constant{mode}_{value.id}", on_host(array), False)

    def _hold(self, name: str, variable: Variable) -> None:
        *path, last = name.split(".")
        holder, tensor = self, on_host(variable.numpy())
        for part in path:
            if part not in dict(holder.named_children()):
                holder.add_module(part, torch.nn.Module())
            holder = holder.get_submodule(part)
        if isinstance(variable, Parameter):
            holder.register_parameter(last, torch.nn.Parameter(tensor, variable.trainable))
        else:
            holder.register_buffer(last, tensor)

    def forward(self, *inputs: Handle) -> Any:
        mode = int(self.training)
        graph = self._graphs[mode]
        values = dict(zip(graph.inputs.values(), inputs, strict=True))
        values |= {v: functools.reduce(getattr, n.split("."), self) for n, v in graph.state.items()}
        values |= {v: getattr(self, f"_constant{mode}_{v.id}") for v in graph.constants}
        for node in graph.nodes:
            call = _for_batch(node.call, inputs[0].shape[0])
            if node.op in ("random_like", "random_uniform"):
                results = [
                    inputs[0].new_empty(call.outputs[0].shape, dtype=torch.float32).uniform_()
                ]
            else:
                results = lowering.lower(call, call, [values[value] for value in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        outputs = tuple(values[value] for value in graph.outputs.values())
        return outputs if len(outputs) > 1 else outputs[0]


def _for_batch(call: Call, batch: int) -> Call:
    def sized(spec: Spec) -> Spec:
        return spec._replace(shape=evaluate(spec.shape, {BATCH: batch}))

    return call._replace(
        inputs=tuple(map(sized, call.inputs)), outputs=tuple(map(sized, call.outputs))
    )
