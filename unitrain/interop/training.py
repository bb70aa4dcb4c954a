"""What the Trainer does differently for a native model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from unitrain.backend import Backend
from unitrain.errors import BackendError, ConfigError
from unitrain.graph.function import Mode
from unitrain.interop.native import NativeModule
from unitrain.nn import Module

if TYPE_CHECKING:
    from unitrain.train import TrainConfig


def natives_in(model: Module) -> dict[str, NativeModule]:
    return {path: m for path, m in model.named_modules().items() if isinstance(m, NativeModule)}


def adopt(
    model: Any, backend: Backend | str | None, mode: Mode, config: TrainConfig
) -> tuple[Module, Backend | str | None, Mode]:
    """Return the model as a Module, its backend, and the mode of the functions that call it.

    Those are eager around a native model. In graph mode, its framework compiles the model itself.
    """
    model = model if isinstance(model, Module) else NativeModule(model)
    natives = natives_in(model).values()
    for native in natives:
        backend = backend or native.backend
        name = backend if isinstance(backend, str) else backend.name
        if name != native.backend:
            raise BackendError(
                f"The backend is {name}, but {native.title} trains and resumes only on its own.",
                f"Use backend={native.backend}. To move between backends, write a unitrain Module.",
            )
        native.jit = mode == "graph"
    for key in ("amp", "sync_bn"):
        if natives and getattr(config, key) != getattr(type(config), key):
            raise ConfigError(
                f"train.{key} changes a model's graph, and a native model has none.",
                "Leave it out, and set the model up with its framework's own tools.",
            )
    return model, backend, "eager" if natives and mode == "graph" else mode
