"""PyTorch on one device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from unitrain.backend import Backend, Device
from unitrain.ops.spec import Array
from unitrain_torch import collectives, cpu, fused
from unitrain_torch.chip import Chip
from unitrain_torch.eager import Eager
from unitrain_torch.graph import Compiler
from unitrain_torch.profiler import profiling
from unitrain_torch.startup import select_device


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, device: Device) -> None:
        self.device, self.torch_device = device, select_device(device)
        chip = Chip.detect(device.kind, self.torch_device)
        on_cpu = device.kind == "cpu"
        lowerings = cpu.lowering if on_cpu else fused.for_card(chip, self.torch_device)
        self.eager = Eager(lowerings, self.torch_device)
        self.graph = Compiler(lowerings, self.torch_device)
        self.half_precisions, self.saturates = chip.half_precisions, chip.saturates
        self.float32_matmuls, self.precision_remedy = chip.rounding

    def join(self) -> Callable[[Array], Array]:
        return collectives.join(self.torch_device)

    def profile(self, folder: Path) -> AbstractContextManager[None]:
        return profiling(self.device, folder)

    def peak_memory(self) -> int | None:
        if self.device.kind == "cpu":
            return None
        cards = torch.get_device_module(self.torch_device)
        return int(cards.max_memory_allocated(self.torch_device))
