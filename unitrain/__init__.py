"""Write a model once, and train it on MindSpore or PaddlePaddle."""

from unitrain import nn, ops, optim
from unitrain.backend import Backend, Device, load_backend
from unitrain.errors import UnitrainError
from unitrain.graph.function import compile
from unitrain.nn import Module, Parameter
from unitrain.ops.tensors import Tensor

__all__ = [
    "Backend",
    "Device",
    "Module",
    "Parameter",
    "Tensor",
    "UnitrainError",
    "compile",
    "load_backend",
    "nn",
    "ops",
    "optim",
]
