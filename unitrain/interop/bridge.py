"""What a backend adds so that its framework's own objects can be used, and how it is found."""

from __future__ import annotations

import copy
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from unitrain.backend import Backend, EagerRuntime, Slot, providers
from unitrain.errors import BackendError
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array
from unitrain.ops.variables import Variable


class Native(ABC):
    """One Cell or Layer. Its results are a tensor, or a tuple, a list or a dict of tensors."""

    runtime: ClassVar[type[EagerRuntime]]
    """The kind of runtime whose handles are this framework's tensors."""
    tensor: ClassVar[type]

    def __init__(self, model: Any) -> None:
        self.model = model

    def copied_model(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.model, memo)

    @abstractmethod
    def parameters(self) -> dict[str, tuple[Handle, bool]]:
        """Return the model's parameters as they are now, and whether the framework trains each."""

    @abstractmethod
    def slots(self) -> dict[str, tuple[Slot, bool]]:
        """Return the memory of each parameter and buffer, and whether it is trained."""

    @abstractmethod
    def run(
        self, inputs: Sequence[Handle], watched: Mapping[str, Handle], training: bool, jit: bool
    ) -> Any:
        """Call the model. The gradients of its parameters go to their placeholders in `watched`."""

    @abstractmethod
    def reseed(self, seed: int) -> None:
        """Seed what the next call's dropout draws from, and nothing else."""

    @abstractmethod
    def evaluate(self, inputs: Sequence[Array]) -> Any:
        """Call the model in evaluation mode, outside any compiled function."""

    @abstractmethod
    def lower(self, context: Any, inputs: Sequence[Handle], keys: Sequence[Any] | None) -> Any:
        """Add that call to a graph. Return the result, or its items at `keys`."""


class Bridge(ABC):
    model_class: ClassVar[type]
    native: ClassVar[type[Native]]
    compiles_from_source: ClassVar[bool] = False
    """Whether the compiler looks up the globals of a function that a lowering hands it."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed the generators from which a new model takes its weights."""

    @abstractmethod
    def lower_custom(
        self, function: Callable[..., Any], context: Any, operands: Sequence[Handle]
    ) -> Any:
        """Call a user's lowering, whose attributes are already bound."""

    @abstractmethod
    def to_native(
        self, backend: Backend, training: Graph, evaluation: Graph, state: Mapping[str, Variable]
    ) -> Any:
        """Build a `model_class` with a copy of `state`. The graphs may hold `random_like`."""

    def export(self, graph: Graph, weights: Mapping[str, Array], path: Path, card: str) -> None:
        """Do as `Backend.export`, on whatever device this process already uses."""
        raise NotImplementedError("This backend has no format of its own.")

    def is_pipeline(self, dataset: object) -> bool:
        """Whether it is one of the framework's datasets that can only be read in order."""
        return False

    def pipeline_length(self, pipeline: Any) -> int | None:
        """Count its samples, if it says how many there are."""
        return length_of(pipeline)

    def pipeline_samples(self, pipeline: Any, seed: int) -> Iterator[Any]:
        """Yield single samples. The order and the random transforms follow from `seed`.

        Unless this is overridden, the pipeline is iterated with the global generators seeded.
        """
        raise NotImplementedError


def bridge_of(backend: str) -> Bridge:
    """This imports the backend's framework."""
    module = providers()[backend].bridge
    if module is None:
        raise BackendError(
            f"The {backend} backend takes neither custom ops nor its framework's own objects.",
            "Use another backend.",
        )
    bridge: Bridge = importlib.import_module(module).bridge
    return bridge


def length_of(iterable: Any) -> int | None:
    # A chain of iterables has a `__len__`, which raises if one of its parts has none.
    try:
        return len(iterable)
    except TypeError:
        return None


def backend_of(thing: object) -> str | None:
    """Name the backend whose framework defines the class of `thing`, or one of its bases."""
    packages = {cls.__module__.partition(".")[0] for cls in type(thing).__mro__}
    return next((name for name, p in providers().items() if p.framework in packages), None)
