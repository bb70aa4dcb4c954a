"""PyTorch on one device."""

import functools

import torch

from unitrain.backend import Backend, Device, Lowerings
from unitrain_torch import lowering
from unitrain_torch.eager import Eager


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, device: Device) -> None:
        self.device = device
        place = torch.device("cpu")
        lowerings = Lowerings("torch", lowering.lowering)
        lowerings.table["random_uniform"] = functools.partial(lowering.random_uniform, place)
        self.eager = Eager(lowerings, place)
