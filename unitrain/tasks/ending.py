"""What an export appends to a model, so that it returns final results."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from unitrain.data import Batch
from unitrain.ops.spec import Array, Spec
from unitrain.ops.tensors import Tensor


class Ending(ABC):
    """What an export appends to a model, such as a detector's non-maximum suppression."""

    specs: Mapping[str, Spec]
    """The inputs that it takes besides the model's, for one sample."""

    @abstractmethod
    def inputs_for(self, batch: Batch) -> Batch:
        """Return those inputs. `batch` may have no more than the model's."""

    @abstractmethod
    def apply(
        self, outputs: Mapping[str, Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Turn the model's outputs into the export's."""

    @abstractmethod
    def fault(
        self,
        results: Mapping[str, Array],
        outputs: Mapping[str, Array],
        inputs: Batch,
        tolerance: float,
    ) -> str | None:
        """Say what is wrong with an export's `results`, given the checkpoint's `outputs`."""
