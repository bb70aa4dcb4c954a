"""Paddle on one device."""

from unitrain.backend import Backend, Device
from unitrain_paddle import cpu
from unitrain_paddle.eager import Eager
from unitrain_paddle.graph import Compiler
from unitrain_paddle.lowering import lowering
from unitrain_paddle.startup import select_device


class PaddleBackend(Backend):
    name = "paddle"

    def __init__(self, device: Device) -> None:
        place = select_device(device)
        on_cpu = device.kind == "cpu"
        self.device = device
        self.eager = Eager(cpu.eager if on_cpu else lowering)
        self.graph = Compiler(cpu.onednn if on_cpu else lowering, place, onednn=on_cpu)
