"""Graph mode: generated Python that calls PyTorch's kernels, and so needs no compiler."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from unitrain.backend import GraphRuntime, Lowerings, Program, Slot
from unitrain.backend.transfers import one_ahead
from unitrain.errors import BackendError, ConfigError
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Graph, Node
from unitrain.ops.spec import Array
from unitrain.utils.allocator import keep_freed_memory
from unitrain_torch import autodiff
from unitrain_torch.builder import Builder, Function
from unitrain_torch.state import TorchRuntime, raising_memory_error, upload
from unitrain_torch.transfers import CardTransfers

log = logging.getLogger(__name__)


class Compiler(TorchRuntime, GraphRuntime):
    def __init__(self, lowerings: Lowerings, device: Any) -> None:
        super().__init__(lowerings, device)
        self._jit_level = "O0"
        self._arrived: dict[int, Handle] = {}

    def prefetch(self, batches: Iterable[dict[str, Array]]) -> Iterator[dict[str, Array]]:
        if self._device.type == "cpu":
            return super().prefetch(batches)
        return one_ahead(batches, CardTransfers(self._device), self._arrived)

    def set_jit_level(self, level: str) -> None:
        if level != "O0" and self._device.type == "npu":
            raise ConfigError(
                f"The torch backend has no jit level {level} on Ascend.",
                "Leave train.jit_level out.",
            )
        self._jit_level = level

    def compile(self, graph: Graph, state: Mapping[str, Slot]) -> Program:
        if self._device.type == "cpu":
            # PyTorch takes each tensor from malloc, and fresh pages have to be faulted in.
            keep_freed_memory()
        held = {value: state[name].handle for name, value in graph.state.items()}
        held |= {value: self.allocate(array).handle for value, array in graph.constants.items()}
        optimize = None if self._jit_level == "O0" else _with_torch_compile
        function = Builder(self._lowerings, held, optimize).build(graph)

        def run(inputs: Mapping[str, Array | Handle]) -> Mapping[str, Handle]:
            with raising_memory_error(), autodiff.not_recording():
                results = function(*(self._fed(inputs[name]) for name in graph.inputs))
            return dict(zip(graph.outputs, results, strict=True))

        return run

    def _fed(self, x: Array | Handle) -> Handle:
        if not isinstance(x, np.ndarray):
            return x
        return self._arrived[id(x)] if id(x) in self._arrived else upload(x, self._device)


def _with_torch_compile(function: Function, nodes: Sequence[Node]) -> Function:
    if assigning := next((node for node in nodes if node.op == "assign"), None):
        # The compiled backward pass may read a variable again, in place of a copy from before.
        log.warning(f"{assigning.source} assigns a variable, so torch.compile skips that pass.")
        return function
    compiled = torch.compile(function, dynamic=False)

    def run(*operands: Handle) -> Sequence[Handle]:
        try:
            results: Sequence[Handle] = compiled(*operands)
        except torch._dynamo.exc.TorchDynamoException as error:
            raise BackendError(
                f"torch.compile failed: {str(error).strip().splitlines()[0]}",
                "Install a C++ compiler (for a GPU, also Triton), or leave train.jit_level out.",
            ) from error
        return results

    return run
