"""What a backend supplies so that its framework's models can be imported."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unitrain.backend import providers
from unitrain.errors import ModelError
from unitrain.interop.bridge import backend_of
from unitrain.interop.imported.program import Program
from unitrain.interop.imported.structure import Outline
from unitrain.ops.spec import Array


class ExampleError(ModelError):
    """The model fails on these inputs in its own framework."""


@dataclass(frozen=True)
class Layout:
    """A model's modules and variables by their paths, each under the first one that it has."""

    modules: dict[str, str]
    """The name of each one's class. A parent comes before its children."""
    variables: list[str]
    buffers: list[str]
    aliases: dict[str, str]
    """The other names of tied variables, each with the first."""
    arguments: list[str]
    """The names of the arguments of `forward` that can be given by position."""
    fixed_modes: dict[str, bool]
    """The `training` flags that the model's own `train()` and `eval()` do not change."""


class Original(ABC):
    """A model in its framework. Only `load` changes it."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __deepcopy__(self, memo: object) -> Original:
        return self

    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def state(self) -> dict[str, Array]: ...

    @abstractmethod
    def frozen(self) -> list[str]:
        """Name the parameters that are not trained."""

    @abstractmethod
    def evaluating(self) -> list[str]:
        """Name the modules that are in evaluation mode."""

    def metadata(self) -> dict[str, Any]:
        """Return what the imported model's `metadata` starts with."""
        return {}

    @abstractmethod
    def load(self, state: Mapping[str, Array]) -> None: ...

    @abstractmethod
    def new_change(self) -> str | None:
        """Name a variable that other code has changed since the import, or since the last call."""

    @abstractmethod
    def as_array(self, item: object) -> Array | None:
        """Convert one of the framework's tensors. Return None for anything else."""

    @abstractmethod
    def capture(self, call: Outline, examples: Sequence[Array], evaluating: list[str]) -> Program:
        """Record a call, and check the program's outputs and gradients against the model's."""


def _importer_of(model: object) -> str | None:
    backend = backend_of(model)
    return backend and providers()[backend].importer


def is_importable(model: object) -> bool:
    """Whether it belongs to a framework whose models run on every backend."""
    return bool(_importer_of(model))


def original_of(model: object) -> Original:
    original: Original = importlib.import_module(_importer_of(model) or "").importer(model)
    return original
