"""Between a training's variables on the devices, and its checkpoints in the run folder."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from unitrain.data import Batch
from unitrain.distributed.group import Group
from unitrain.engine.checkpoint import Checkpoint, Progress
from unitrain.engine.loop import diverged
from unitrain.engine.run_folder import RunFolder
from unitrain.errors import ModelError
from unitrain.graph.frozen import FrozenModel
from unitrain.nn.modes import keeping_modes
from unitrain.nn.module import Module, load_variables
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array, Spec, as_array
from unitrain.ops.tensors import Tensor
from unitrain.ops.tracking import Snapshot, reading
from unitrain.ops.variables import Variable

log = logging.getLogger(__name__)

State = Mapping[str, Mapping[str, Variable]]


def restore(state: State, checkpoint: Checkpoint | None) -> Progress:
    if checkpoint is None:
        return Progress()
    for kind, variables in state.items():
        # A run may take up mixed precision on the way, and then has no loss scale yet.
        if kind in checkpoint.state:
            load_variables(variables, checkpoint.state[kind])
    return checkpoint.progress


def follow_rank_0(state: State, progress: Progress, group: Group) -> Progress:
    """Only rank 0 reads the run folder, so hosts need not share a disk."""
    if group.world == 1:
        return progress
    for variables in state.values():
        arrays = group.broadcast_arrays({} if group.rank else _arrays(variables))
        if group.rank:
            load_variables(variables, arrays)
    return Progress(**group.broadcast(dataclasses.asdict(progress)))


def save(state: State, folder: RunFolder, content: Checkpoint, keep: int) -> Path:
    """`content` has all of the checkpoint but its arrays."""
    progress = content.progress
    groups = {kind: _arrays(variables) for kind, variables in state.items()}
    for kind, arrays in groups.items():
        # Only NaN is refused, because a buffer may be a mask that holds infinities.
        if name := next((name for name, x in arrays.items() if np.isnan(x).any()), None):
            raise diverged(f"{name} ({kind}) is NaN after step {progress.step}.", folder)
    folder.save(dataclasses.replace(content, state=groups), keep)
    return folder.checkpoints.path(progress.step)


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


def _arrays(variables: Mapping[str, Variable]) -> dict[str, Array]:
    return {name: variable.numpy() for name, variable in variables.items()}
