"""The evaluation graph that checkpoints hold."""

import functools
import logging
from collections.abc import Callable, Mapping

from unitrain.data import Batch
from unitrain.errors import ModelError
from unitrain.graph.frozen import FrozenModel
from unitrain.nn.modes import keeping_modes
from unitrain.nn.module import Module
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Spec, as_array
from unitrain.ops.tensors import Tensor
from unitrain.ops.tracking import Snapshot, reading

log = logging.getLogger(__name__)


class StoredGraph:
    """Returns the graph that checkpoints hold. It is traced again when the model has changed."""

    def __init__(
        self, outputs: Callable[..., Mapping[str, Tensor]], model: Module, inputs: Batch
    ) -> None:
        self._trace = functools.partial(_evaluation_graph, outputs, model, inputs)
        self._graph: Graph | None = None
        self._settings: Snapshot | None = None

    def __call__(self) -> Graph | None:
        if self._settings is None or not self._settings.holds():
            with reading() as reads:
                self._graph = self._trace()
            _, self._settings = reads.snapshots()
        return self._graph


def _evaluation_graph(
    outputs: Callable[..., Mapping[str, Tensor]], model: Module, inputs: Batch
) -> Graph | None:
    specs = {name: Spec.of(as_array(array)) for name, array in inputs.items()}
    try:
        with keeping_modes(model):
            frozen = FrozenModel.trace(outputs, specs, model.eval().variables())
    except ModelError as error:
        log.warning("%s\nSo the checkpoints will hold no graph to export.", error.cause)
        return None
    if set(frozen.variables) - set(model.variables()):
        raise ModelError(
            "The model uses a parameter or a buffer that is none of its attributes.",
            "Create it in __init__ and keep it on self, so that it is trained and saved.",
        )
    return frozen.graph
