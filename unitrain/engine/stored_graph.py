"""The evaluation graph that checkpoints hold."""

import functools
import logging
from collections.abc import Callable, Mapping

from unitrain.data import Batch
from unitrain.engine.callbacks import Callback, RunState
from unitrain.errors import ModelError
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.lengths import LengthFinder
from unitrain.nn.modes import keeping_modes
from unitrain.nn.module import Module
from unitrain.ops.free_sizes import Length
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Spec, as_array
from unitrain.ops.tensors import Tensor
from unitrain.ops.tracking import Snapshot, reading

log = logging.getLogger(__name__)


class StoredGraph(Callback):
    """Returns the graph that checkpoints hold, with a free length for each axis that has varied.

    It is traced again when the model has changed, or when another axis has varied.
    """

    def __init__(
        self,
        outputs: Callable[..., Mapping[str, Tensor]],
        model: Module,
        inputs: Batch,
        free_axes: Mapping[str, Mapping[int, str]],
    ) -> None:
        specs = {name: Spec.of(as_array(array)) for name, array in inputs.items()}
        self._trace = functools.partial(_evaluation_graph, outputs, model, specs)
        self._finder = LengthFinder(inputs, free_axes)
        self._graph: Graph | None = None
        self._settings: Snapshot | None = None
        self._axes: object = None

    def resume(self, earlier: Graph | None) -> None:
        self._finder.resume(earlier.lengths if earlier else {})

    def on_step(self, run: RunState) -> None:
        self._finder.note(run.batch)

    def __call__(self) -> Graph | None:
        lengths = self._finder.lengths()
        axes = {name: length.axes for name, length in lengths.items()}
        if self._settings is None or not self._settings.holds() or axes != self._axes:
            with reading() as reads:
                self._graph, self._axes = self._trace(lengths), axes
            _, self._settings = reads.snapshots()
        for name, length in self._graph.lengths.items() if self._graph else ():
            length.seen = lengths[name].seen
        return self._graph


def _evaluation_graph(
    outputs: Callable[..., Mapping[str, Tensor]],
    model: Module,
    specs: Mapping[str, Spec],
    lengths: Mapping[str, Length],
) -> Graph | None:
    try:
        with keeping_modes(model):
            frozen = FrozenModel.trace(outputs, specs, model.eval().variables(), lengths)
    except ModelError as error:
        log.warning("%s\nSo the checkpoints will hold no graph to export.", error.cause)
        return None
    if set(frozen.variables) - set(model.variables()):
        raise ModelError(
            "The model uses a parameter or a buffer that is none of its attributes.",
            "Create it in __init__ and keep it on self, so that it is trained and saved.",
        )
    return frozen.graph
