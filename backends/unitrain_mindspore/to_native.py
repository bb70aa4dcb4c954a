"""A neutral model as an ordinary Cell."""

from collections.abc import Mapping
from typing import Any

import mindspore as ms
from mindspore import ops

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Graph
from unitrain.ops.variables import Parameter, Variable
from unitrain_mindspore import cpu
from unitrain_mindspore.builder import Builder, cached
from unitrain_mindspore.graph import build_cell
from unitrain_mindspore.lowering import lowering
from unitrain_mindspore.state import ParameterSlot


class ConvertedCell(ms.nn.Cell):  # type: ignore[misc]
    """Two generated Cells, which share the parameters."""

    def __init__(self, weights: list[Handle], training: Any, evaluation: Any) -> None:
        super().__init__(auto_prefix=False)
        for weight in weights:
            self.insert_param_to_cell(weight.name, weight, check_name_contain_dot=False)
        for cell in (training, evaluation):
            # As bare attributes there, they are listed once, under the neutral model's names.
            for attribute, weight in list(cell.parameters_and_names()):
                delattr(cell, attribute)
                vars(cell)[attribute] = weight
        self.in_training, self.in_evaluation = training, evaluation

    def construct(self, *inputs: Handle) -> Any:
        if self.training:
            return self.in_training(*inputs)
        return self.in_evaluation(*inputs)


def to_cell(
    training: Graph, evaluation: Graph, state: Mapping[str, Variable], on_cpu: bool
) -> ConvertedCell:
    lowerings = Lowerings("MindSpore", cpu.lowering if on_cpu else lowering)
    lowerings(random_like)
    slots = {name: ParameterSlot(variable.numpy(), name) for name, variable in state.items()}
    for name, variable in state.items():
        slots[name].handle.requires_grad = isinstance(variable, Parameter) and variable.trainable
    cells = [build_cell(graph, slots, lowerings) for graph in (training, evaluation)]
    return ConvertedCell([slot.handle for slot in slots.values()], *cells)


def random_like(b: Builder, x: Handle) -> Handle:
    return b(ops.stop_gradient, b(cached(ops.UniformReal), b(cached(ops.Shape), x)))
