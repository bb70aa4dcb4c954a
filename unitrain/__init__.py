"""Write a model once, and train it on MindSpore or PaddlePaddle."""

from unitrain import data, interop, models, nn, ops, optim
from unitrain.backend import Backend, Device, load_backend
from unitrain.data import Dataset
from unitrain.errors import UnitrainError
from unitrain.export import ExportConfig
from unitrain.graph.function import compile
from unitrain.inference import Predictor
from unitrain.nn import Module, Parameter
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.parity import CompareConfig, compare
from unitrain.tasks import Classification, Supervised, Task
from unitrain.train import Callback, CheckpointConfig, RunState, TrainConfig, Trainer, TrainStep

__all__ = [
    "Array",
    "Backend",
    "Callback",
    "CheckpointConfig",
    "Classification",
    "CompareConfig",
    "Dataset",
    "Device",
    "ExportConfig",
    "Module",
    "Parameter",
    "Predictor",
    "RunState",
    "Supervised",
    "Task",
    "Tensor",
    "TrainConfig",
    "TrainStep",
    "Trainer",
    "UnitrainError",
    "compare",
    "compile",
    "data",
    "interop",
    "load_backend",
    "models",
    "nn",
    "ops",
    "optim",
]
