"""MindSpore on one device, and its export format, MindIR."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import mindspore as ms

from unitrain.backend import Backend, Device
from unitrain.graph.ir import Graph
from unitrain.ops.spec import Array, is_symbolic
from unitrain_mindspore import cpu
from unitrain_mindspore.builder import DTYPES
from unitrain_mindspore.eager import Eager
from unitrain_mindspore.graph import Compiler, build_cell
from unitrain_mindspore.lowering import lowering
from unitrain_mindspore.startup import select_device
from unitrain_mindspore.state import ParameterSlot, download, upload


class MindSporeBackend(Backend):
    name = "mindspore"

    def __init__(self, device: Device) -> None:
        select_device(device)
        self.device = device
        self._lowerings = cpu.lowering if device.kind == "cpu" else lowering
        self.eager = Eager(self._lowerings)
        self.graph = Compiler(self._lowerings)

    def export(self, graph: Graph, weights: Mapping[str, Array], path: Path) -> None:
        state = {name: ParameterSlot(weights[name], name) for name in graph.state}
        examples = [
            ms.Tensor(shape=[None if is_symbolic(s) else s for s in shape], dtype=DTYPES[dtype])
            if any(map(is_symbolic, shape))
            else ms.ops.zeros(shape, DTYPES[dtype])
            for shape, dtype in (value.spec for value in graph.inputs.values())
        ]
        cell = build_cell(graph, state, self._lowerings)
        ms.export(cell, *examples, file_name=str(path), file_format="MINDIR")
        # MindSpore leaves the file readable by its owner alone.
        path.chmod(0o644)

    def run_export(self, path: Path, inputs: Sequence[Array]) -> list[Array]:
        results = ms.nn.GraphCell(ms.load(str(path)))(*map(upload, inputs))
        return [download(r) for r in (results if isinstance(results, tuple) else [results])]
