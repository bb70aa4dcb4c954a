"""What an export says about itself, so that it can be used with no config."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.errors import CheckpointError, ShapeError
from unitrain.inference.errors import damaged, foreign
from unitrain.ops.free_sizes import Length, is_symbolic
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array, Spec

FORMAT = 1
METADATA_KEY = "unitrain"
"""Its key in the metadata of an ONNX or a MindIR file."""

PROBABILITIES = "probabilities"
"""The output that takes the place of `logits` when softmax is inside the graph."""


@dataclass(frozen=True)
class Port:
    """An input or an output. An output's name says what its values are."""

    name: str
    dtype: str
    shape: list[int | None]
    """None stands for a free size: the batch, or one of the `lengths`."""
    layout: str | None = None
    """NCHW or NHWC, for a batch of images."""

    @classmethod
    def of(cls, name: str, spec: Spec) -> Port:
        shape = [None if is_symbolic(size) else size for size in spec.shape]
        return cls(name, spec.dtype, shape, "NCHW" if spec.ndim == 4 else None)

    def channels_last(self) -> Port:
        if self.layout != "NCHW":
            return self
        batch, channels, *size = self.shape
        return Port(self.name, self.dtype, [batch, *size, channels], "NHWC")

    def would_change(self, array: Array) -> bool:
        """Whether this port takes whole numbers, and `array` has some that it cannot hold."""
        if "float" in self.dtype or array.dtype == self.dtype:
            return False
        with np.errstate(invalid="ignore"):
            return not np.array_equal(array.astype(self.dtype), array)

    def arranged(self, array: Array) -> Array:
        """Return a batch in this port's layout and element type. Images come as NCHW."""
        if self.would_change(array):
            raise ShapeError(f"{self.name} has values that are no {self.dtype}.", "Correct them.")
        array = array.transpose(0, 2, 3, 1) if self.layout == "NHWC" else array
        return np.ascontiguousarray(array, self.dtype)


@dataclass(frozen=True)
class ExportMetadata:
    """What an export says about itself: its task, its inputs and its outputs."""

    task: Mapping[str, Any]
    """The task's description. Its preprocessing is the part that is left to the caller."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The `data` and `seed` of the run, with which `eval` finds its validation images."""
    lengths: Mapping[str, Length] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph, task: Mapping[str, Any]) -> ExportMetadata:
        """Describe a graph, with the description of its task."""
        inputs, outputs = (
            tuple(Port.of(name, value.spec) for name, value in side.items())
            for side in (graph.inputs, graph.outputs)
        )
        return cls(task, inputs, outputs, lengths=graph.lengths)

    @property
    def fixed_batch(self) -> int | None:
        """The batch size that the export requires. None if it takes any."""
        return self.inputs[0].shape[0]

    def to_json(self) -> str:
        """Return the JSON text that is stored with the export."""
        parts = asdict(self)
        if not self.lengths:
            del parts["lengths"]
        return json.dumps({"format": FORMAT, **parts.pop("task"), **parts}, default=str)

    @classmethod
    def from_json(cls, text: str, source: Path) -> ExportMetadata:
        """Read the result of `to_json`. `source` names the export in errors."""
        if not text:
            raise foreign(source, f"its metadata has no entry {METADATA_KEY!r}")
        try:
            task = json.loads(text)
            if (version := task.pop("format")) > FORMAT:
                raise CheckpointError(
                    f"{source} has format {version}; this unitrain reads up to {FORMAT}.",
                    "Upgrade unitrain.",
                )
            inputs, outputs = (
                tuple(Port(**port) for port in task.pop(side)) for side in ("inputs", "outputs")
            )
            settings = task.pop("settings")
            lengths = {name: Length(**each) for name, each in task.pop("lengths", {}).items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(source, f"its metadata cannot be read: {error!r}") from error
        return cls(task, inputs, outputs, settings, lengths)
