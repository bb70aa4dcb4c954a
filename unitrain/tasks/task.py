"""What differs between kinds of problem. The trainer itself knows nothing of labels."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from unitrain.data import Batch, Sample
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.tracking import Tracked

Tally = Array | list[Array]
"""Arrays are added up, and lists are joined."""


class Task(Tracked, ABC):
    """A batch is named arrays, each with one row for a sample; so are the model's outputs."""

    inputs: tuple[str, ...]
    """The arrays of a batch that `predict` reads, which are the inputs of an export."""
    free_input_axes: Mapping[str, Mapping[int, str]] = MappingProxyType({})
    """Names the axes of inputs that exports leave free, as `{"ids": {1: "L"}}`. Axes whose sizes
    vary in training are free without this."""

    @abstractmethod
    def collate(self, samples: Sequence[Sample]) -> Batch:
        """Join samples into a batch. It may run in a worker, so the task must be picklable."""

    @abstractmethod
    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]: ...

    @abstractmethod
    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        """Return the loss as a sum and a count, so that the parts of a batch add up exactly."""

    def prepare(self, outputs: Mapping[str, Array]) -> None:
        """Look at the model's outputs for one batch, before training or evaluation starts."""

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> Mapping[str, Tally]:
        """Count what `metrics` needs. The tallies of all validation batches are added up."""
        return {}

    def metrics(self, tallies: Mapping[str, Any]) -> dict[str, Any]:
        """Return what a validation reports besides `count` and `loss`."""
        return {}

    def score(self, metrics: Mapping[str, Any]) -> float:
        """Rate a validation. The checkpoint with the highest score is the best."""
        return -float(metrics["loss"])

    def describe(self) -> dict[str, Any]:
        """Return plain data that checkpoints and exports carry along."""
        return {"name": type(self).__name__}
