"""A model as a graph and its weights, which runs without the code that defined it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from unitrain.errors import CheckpointError, ShapeError
from unitrain.graph.replay import Replay
from unitrain.graph.tracer import Tracer
from unitrain.ops.ir import REGIONS, Graph, walk
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import ANY_BATCH, Array, FixedBatchError, Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Variable

log = logging.getLogger(__name__)

NATIVE = "native"
"""The op that stands for the whole model in a stored graph. No target can compute it."""


@dataclass(frozen=True)
class FrozenModel:
    graph: Graph
    variables: Mapping[str, Variable]

    @classmethod
    def trace(
        cls,
        function: Callable[..., Mapping[str, Tensor]],
        inputs: Mapping[str, Spec],
        names: Mapping[str, Variable],
    ) -> FrozenModel:
        """Trace with the first axis of every input as a batch of any size, if the code allows."""
        tracer = Tracer(names)
        symbolic = {n: Spec((ANY_BATCH, *spec.shape[1:]), spec.dtype) for n, spec in inputs.items()}
        try:
            tracer.trace(function, symbolic)
        except (FixedBatchError, ShapeError) as error:
            # A true mistake is raised again here, with the sizes that the user knows.
            tracer = Tracer(names)
            tracer.trace(function, inputs)
            size = tracer.graph.fixed_batch
            log.warning(
                f"{error.cause} Exports will take batches of {size} only. "
                "For any batch, use its size only in shapes."
            )
        return cls(tracer.graph, tracer.variables)

    @classmethod
    def restore(cls, graph: Graph, weights: Mapping[str, Array]) -> FrozenModel:
        """Rebuild from stored parts. Tracing again puts every node through its op's checks."""
        if unknown := {node.op for node in walk(graph.nodes)} - {*PRIMITIVES, *REGIONS}:
            raise _unknown_ops(unknown)
        stored = cls(graph, {name: Buffer(weights[name]) for name in graph.state})
        tracer = Tracer(stored.variables)
        tracer.trace(stored, {name: value.spec for name, value in graph.inputs.items()})
        return cls(tracer.graph, tracer.variables)

    def weights(self) -> dict[str, Array]:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def __call__(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        return Replay(self.graph, self.variables, inputs).outputs()


def _unknown_ops(names: Collection[str]) -> CheckpointError:
    if NATIVE in names:
        return CheckpointError(
            "The run's model is a framework's own Cell or Layer, and a checkpoint holds no code.",
            "Give model._target_= and its arguments again, or use the Trainer of its script.",
        )
    listed = ", ".join(sorted(names))
    if all("." in name for name in names):
        return CheckpointError(
            f"The stored graph has custom ops that are not registered: {listed}.",
            "Import the module that defines them; a checkpoint never does. "
            "On the command line, give the run's model._target_= again.",
        )
    return CheckpointError(
        f"The stored graph has ops that this unitrain lacks: {listed}.",
        "Upgrade unitrain to the version that wrote it.",
    )
