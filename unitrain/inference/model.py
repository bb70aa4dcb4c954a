"""A model that is ready to run, and that is called alike whatever runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unitrain.backend import Backend
from unitrain.errors import ShapeError
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.function import Mode, compile
from unitrain.inference.metadata import PROBABILITIES, ExportMetadata
from unitrain.ops.free_sizes import bind
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.tasks.checks import require_rows


@dataclass(frozen=True)
class LoadedModel:
    """A model that is ready to run. Call it with NumPy arrays by name, whatever its runtime."""

    card: ExportMetadata
    run: Callable[[Mapping[str, Array]], Sequence[Array]]
    """The runtime's own call, with inputs and outputs as its metadata lists them."""

    @classmethod
    def compiled(
        cls,
        model: FrozenModel,
        task: Mapping[str, Any],
        backend: Backend,
        mode: Mode = "graph",
        fused: bool = True,
    ) -> LoadedModel:
        """Compile a checkpoint's graph and weights on a backend."""
        function = compile(model, backend, mode, fused=fused)
        return cls(
            ExportMetadata.of(model.graph, task),
            lambda inputs: [output.numpy() for output in function(**inputs).values()],
        )

    def __call__(self, /, **inputs: Array) -> dict[str, Array]:
        """Take a batch of any size, with images in NCHW, and return the outputs by name."""
        count = len(next(iter(inputs.values())))
        size = self.card.fixed_batch or count
        parts = [self._run_rows(inputs, start, size) for start in range(0, count, size)]
        columns = zip(self.card.outputs, zip(*parts, strict=True), strict=True)
        if size == count:
            return {port.name: column[0] for port, column in columns}
        require_rows({p.name: x for p, x in zip(self.card.outputs, parts[0], strict=True)}, size)
        return {port.name: np.concatenate(column)[:count] for port, column in columns}

    def task_outputs(self, /, **inputs: Array) -> dict[str, Tensor]:
        """Return what the task's `predict` would, so that it can score the model."""
        outputs = self(**inputs)
        if PROBABILITIES in outputs:
            # They differ from the model's logits by a constant, which changes no score.
            smallest = np.finfo(np.float32).tiny
            outputs["logits"] = np.log(np.maximum(outputs.pop(PROBABILITIES), smallest))
        tensors: dict[str, Tensor] = on_host(dict)(**outputs)
        return tensors

    def _run_rows(self, inputs: Mapping[str, Array], start: int, count: int) -> Sequence[Array]:
        feed = {}
        for port in self.card.inputs:
            rows = feed[port.name] = port.arranged(_first_rows(inputs[port.name][start:], count))
            sizes = zip(port.shape[1:], rows.shape[1:], strict=False)
            if rows.ndim != len(port.shape) or any(own not in (None, size) for own, size in sizes):
                raise ShapeError(
                    f"The model takes each {port.name} in shape {tuple(port.shape[1:])}, "
                    f"not {rows.shape[1:]}.",
                    "Prepare it as in training. If its length is fixed, pad or cut it to that.",
                )
        bind(self.card.lengths, {name: rows.shape for name, rows in feed.items()})
        return self.run(feed)


def _first_rows(array: Array, count: int) -> Array:
    """The last row is repeated if there are too few."""
    return array[:count] if len(array) >= count else array.take(range(count), axis=0, mode="clip")
