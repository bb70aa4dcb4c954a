"""MindSpore on one device, and its export format, MindIR."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import mindspore as ms

from unitrain.backend import Backend, Device, Exported
from unitrain.backend.tuning import tuning_applies
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array
from unitrain_mindspore import collectives, cpu, fused, instruction_set, tuned
from unitrain_mindspore.chip import Chip
from unitrain_mindspore.eager import Eager
from unitrain_mindspore.export import write_mindir
from unitrain_mindspore.export_runtime import load_mindir
from unitrain_mindspore.graph import Compiler
from unitrain_mindspore.lowering import lowering
from unitrain_mindspore.profiler import profiling
from unitrain_mindspore.startup import select_device


class MindSporeBackend(Backend):
    name = "mindspore"

    def __init__(self, device: Device) -> None:
        select_device(device)
        self.device = device
        on_cpu = device.kind == "cpu"
        self._lowerings = cpu.lowering if on_cpu else lowering
        chip = Chip.detect(device.kind)
        usual = cpu.lowering if on_cpu else fused.for_card(chip)
        is_tuned = on_cpu and tuning_applies("MindSpore", ms.__version__, tuned.VERSIONS)
        if on_cpu and not is_tuned:
            instruction_set.limit_for_convolutions()
        self.eager = Eager(tuned.eager if is_tuned else usual, blocking=on_cpu)
        self.graph = Compiler(tuned.graph if is_tuned else usual, device.kind, is_tuned)
        if is_tuned:
            self.graph.largest_flat_update = tuned.LARGEST_FLAT_UPDATE
        self.half_precisions = chip.half_precisions
        self.saturates = chip.saturates
        self.float32_matmuls, self.precision_remedy = chip.rounding

    def join(self) -> Callable[[Array], Array]:
        return collectives.join(self.device)

    def profile(self, folder: Path) -> AbstractContextManager[None]:
        return profiling(self.device, folder)

    def peak_memory(self) -> int | None:
        return None if self.device.kind == "cpu" else int(ms.runtime.max_memory_allocated())

    def export(self, graph: Graph, weights: Mapping[str, Array], path: Path, card: str) -> None:
        instruction_set.limit()
        write_mindir(graph, weights, self._lowerings, path, card)

    def load_export(self, path: Path) -> Exported:
        instruction_set.limit()
        return load_mindir(path)
