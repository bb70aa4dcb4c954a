"""Write a model once, and train it on MindSpore or PaddlePaddle."""

import importlib
from typing import TYPE_CHECKING

from unitrain import nn, ops, optim
from unitrain.backend import Backend, Device, load_backend
from unitrain.errors import UnitrainError
from unitrain.graph.function import compile
from unitrain.nn import Module, Parameter
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

# These packages load at their first use, so that a file that only defines a model starts quickly.
_LATE = {
    "data": ("data", "Dataset"),
    "export": ("ExportConfig",),
    "inference": ("Predictor",),
    "interop": ("interop",),
    "models": ("models",),
    "parity": ("CompareConfig", "compare"),
    "tasks": (
        "Classification",
        "Detection",
        "DetectionConfig",
        "LanguageModel",
        "Supervised",
        "Task",
        "TextClassification",
    ),
    "train": ("Callback", "CheckpointConfig", "RunState", "TrainConfig", "Trainer", "TrainStep"),
}

if TYPE_CHECKING:
    from unitrain import data, interop, models
    from unitrain.data import Dataset
    from unitrain.export import ExportConfig
    from unitrain.inference import Predictor
    from unitrain.parity import CompareConfig, compare
    from unitrain.tasks import (
        Classification,
        Detection,
        DetectionConfig,
        LanguageModel,
        Supervised,
        Task,
        TextClassification,
    )
    from unitrain.train import Callback, CheckpointConfig, RunState, TrainConfig, Trainer, TrainStep
else:

    def __getattr__(name: str) -> object:
        for package, names in _LATE.items():
            if name in names:
                module = importlib.import_module(f"{__name__}.{package}")
                return module if name == package else getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "Array",
    "Backend",
    "Callback",
    "CheckpointConfig",
    "Classification",
    "CompareConfig",
    "Dataset",
    "Detection",
    "DetectionConfig",
    "Device",
    "ExportConfig",
    "LanguageModel",
    "Module",
    "Parameter",
    "Predictor",
    "RunState",
    "Supervised",
    "Task",
    "Tensor",
    "TextClassification",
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
