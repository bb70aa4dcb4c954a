"""A model as a graph and its weights, which runs without the code that defined it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from unitrain.errors import CheckpointError
from unitrain.graph.replay import Replay
from unitrain.graph.tracer import Tracer, keep_composites
from unitrain.ops.free_sizes import ANY_BATCH, Length, parse_size
from unitrain.ops.ir import REGIONS, Graph, walk
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array, Spec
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
        lengths: Mapping[str, Length] | None = None,
    ) -> FrozenModel:
        """Trace with a free batch size and with these free `lengths`, as far as the code allows."""
        causes: dict[bool, str] = {}
        attempts = [(batch, free) for batch in (True, False) for free in (lengths, None)]
        for any_batch, free in attempts if lengths else attempts[1::2]:
            tracer = Tracer(names, fuses=keep_composites, lengths=free)
            sizes = {name: parse_size(name) for name in free or ()}
            try:
                tracer.trace(
                    function, with_sizes(inputs, tracer.lengths, sizes, any_batch and ANY_BATCH)
                )
                break
            except Exception as error:
                # A true mistake is raised in the last attempt, with the sizes that the user knows.
                if not any_batch and not free:
                    raise
                causes[bool(free)] = getattr(error, "cause", f"{type(error).__name__}: {error}.")
        if size := tracer.graph.fixed_batch:
            remedy = "For any batch, use its size only in shapes."
            log.warning(f"{causes[False]} Exports will take batches of {size} only. {remedy}")
        if lengths and not tracer.lengths:
            shapes = ", ".join(f"{name} in shape {spec.shape[1:]}" for name, spec in inputs.items())
            remedy = "For any length, use it only in shapes, slices, ops.arange and tensor math."
            effect = f"Exports will take each {shapes} only, as will eval and predict."
            log.warning(f"{causes[True]} {effect} {remedy}")
        return cls(tracer.graph, tracer.variables)

    @classmethod
    def restore(cls, graph: Graph, weights: Mapping[str, Array]) -> FrozenModel:
        """Rebuild from stored parts. Tracing again puts every node through its op's checks."""
        if unknown := {node.op for node in walk(graph.nodes)} - {*PRIMITIVES, *REGIONS}:
            raise _unknown_ops(unknown)
        stored = cls(graph, {name: Buffer(weights[name]) for name in graph.state})
        tracer = Tracer(stored.variables, fuses=keep_composites, lengths=graph.lengths)
        tracer.trace(stored, {name: value.spec for name, value in graph.inputs.items()})
        return cls(tracer.graph, tracer.variables)

    def weights(self) -> dict[str, Array]:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def __call__(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        return Replay(self.graph, self.variables, inputs).outputs()


def with_sizes(
    specs: Mapping[str, Spec], lengths: Mapping[str, Length], values: Mapping[str, int], batch: int
) -> dict[str, Spec]:
    """Give each length its value in `specs`, and the first axes the size `batch` unless it is 0."""
    sizes = {axis: values[name] for name, length in lengths.items() for axis in length.axes}
    sizes |= {(name, 0): batch for name in specs if batch}
    return {
        name: Spec(tuple(sizes.get((name, a), size) for a, size in enumerate(shape)), dtype)
        for name, (shape, dtype) in specs.items()
    }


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
