"""Sorting, running totals and scattering, in PyTorch's functions."""

import torch

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Call, Handle

lowering = Lowerings("torch")


@lowering
def argsort(call: Call, x: Handle) -> Handle:
    return torch.argsort(x, dim=-1, stable=True)


@lowering
def cumsum(call: Call, x: Handle, *, axis: int) -> Handle:
    return torch.cumsum(x, axis)


@lowering
def scatter_add(call: Call, x: Handle, positions: Handle, source: Handle) -> Handle:
    return torch.scatter_add(x, 1, positions, source)
