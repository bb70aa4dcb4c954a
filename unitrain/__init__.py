"""Write a model once, and train it on MindSpore or PaddlePaddle."""

import importlib
from typing import TYPE_CHECKING

# Packages load at their first use, so that a command, or a file with only a model, starts quickly.
_LATE = {
    "backend": ("backend", "Backend", "Device", "load_backend"),
    "errors": ("errors", "UnitrainError"),
    "graph": ("graph",),
    "graph.function": ("compile",),
    "nn": ("nn", "Module", "Parameter"),
    "ops": ("ops",),
    "ops.spec": ("Array",),
    "ops.tensors": ("Tensor",),
    "optim": ("optim",),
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
        "MultiLabelClassification",
        "Segmentation",
        "SegmentationConfig",
        "Supervised",
        "Task",
        "TextClassification",
    ),
    "train": ("Callback", "CheckpointConfig", "RunState", "TrainConfig", "Trainer", "TrainStep"),
}

if TYPE_CHECKING:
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
    from unitrain.tasks import (
        Classification,
        Detection,
        DetectionConfig,
        LanguageModel,
        MultiLabelClassification,
        Segmentation,
        SegmentationConfig,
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
    "MultiLabelClassification",
    "Parameter",
    "Predictor",
    "RunState",
    "Segmentation",
    "SegmentationConfig",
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
