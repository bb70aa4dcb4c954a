"""The whole contract between unitrain and a framework. It knows nothing of training."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unitrain.backend.device import Device
from unitrain.backend.diagnosis import Diagnosis
from unitrain.backend.launch import Launcher
from unitrain.errors import ConfigError
from unitrain.ops.interpreter import Call, Handle, Runtime, Slot
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array

Program = Callable[[Mapping[str, Array | Handle]], Mapping[str, Handle]]
"""A compiled graph: a function from its inputs to its outputs, by name.

An input is an array on the host, or an output of a program of the same runtime.
"""
Backward = Callable[[Sequence[Handle], Sequence[int]], Sequence[Handle]]
"""Takes the outputs' gradients and the positions of some inputs, and returns those inputs'."""


def gradients_by_position(
    backward: Backward, cotangents: Sequence[Handle], needed: Sequence[bool]
) -> list[Handle]:
    """Return a gradient for each input that needs one, and None for the others."""
    wanted = [position for position, is_needed in enumerate(needed) if is_needed]
    found = dict(zip(wanted, backward(cotangents, wanted), strict=True))
    return [found.get(position) for position in range(len(needed))]


class GraphRuntime(Runtime):
    """The part of a backend that compiles whole graphs, for `mode="graph"`."""

    folds_norms = False
    """Whether it wants evaluation's BatchNorm merged into the convolutions before it."""
    wants_backward_nodes = False
    """Whether it wants a transformer's backward pass as ordinary nodes, not as a gradient region.
    It then lowers `transposed_matmul`, `add_rows` and `gradient_only`."""

    @abstractmethod
    def compile(self, graph: Graph, state: Mapping[str, Slot]) -> Program:
        """Compile a graph. Its variables live in `state`, and each call changes them in place."""

    def prefetch(self, batches: Iterable[dict[str, Array]]) -> Iterator[dict[str, Array]]:
        """Yield the batches. A card has each in its memory by then, for programs to find there."""
        return iter(batches)

    def set_jit_level(self, level: str) -> None:
        """Say how hard the vendor's compiler works on the graphs that follow."""
        if level != "O0":
            raise ConfigError(
                f"This backend has no jit level {level}.", "Leave train.jit_level out."
            )


class EagerRuntime(Runtime):
    """The part of a backend that runs one op at a time, for `mode="eager"`."""

    @abstractmethod
    def upload(self, array: Array) -> Handle:
        """Copy an array to the device, as a tensor of the framework."""

    @abstractmethod
    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """Run one op on tensors of the framework, and return its results."""

    @abstractmethod
    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        """Call `loss_of` once on placeholders for `inputs`, and return the loss's gradients."""

    def attach_gradient(
        self, outputs: Sequence[Handle], inputs: Sequence[Handle], backward: Backward
    ) -> Sequence[Handle]:
        """Return the `outputs` without their history, so that `backward` differentiates them."""
        raise ConfigError(
            "This backend cannot recompute in eager mode.", "Use mode=graph, or do not recompute."
        )

    def constant(self, array: Array) -> Handle:
        """Like `upload`, but a scalar that was uploaded lately is used again."""
        return self.upload(array) if array.ndim else self._scalar(array.dtype, array.tobytes())

    @functools.lru_cache(maxsize=1024)  # noqa: B019 (a runtime lives as long as its process)
    def _scalar(self, dtype: np.dtype[Any], content: bytes) -> Handle:
        return self.upload(np.frombuffer(content, dtype).reshape(()).copy())


class Exported(NamedTuple):
    """An exported model in its runtime. It takes all of the graph's inputs, in their order."""

    card: str
    run: Callable[[Mapping[str, Array]], Sequence[Array]]


class Backend(ABC):
    """A framework, set up for one device."""

    name: str
    device: Device
    eager: EagerRuntime
    graph: GraphRuntime
    half_precisions: tuple[str, ...] = ()
    """Which of float16 and bfloat16 the device can compute in."""
    saturates = False
    """Whether an overflow gives the largest number and sets a status flag, not an infinity."""
    float32_matmuls: str = "float32"
    """What the device rounds the operands of float32 convolutions or matmuls to."""
    precision_remedy = ""
    """How to get more than that."""

    def join(self) -> Callable[[Array], Array]:
        """Meet the launcher's other processes. Return a function that sums float32 over all."""
        raise NotImplementedError(f"{self.name} runs in one process only.")

    def profile(self, folder: Path) -> AbstractContextManager[None]:
        """Record what runs inside the block with the framework's profiler, into `folder`."""
        raise NotImplementedError(f"{self.name} has no profiler.")

    def peak_memory(self) -> int | None:
        """Return the most bytes that this process's tensors have held on its card. None on CPU."""
        return None

    def export(self, graph: Graph, weights: Mapping[str, Array], path: Path, card: str) -> None:
        """Write the provider's `export_format`, and keep the JSON object `card` with it."""
        raise NotImplementedError(f"{self.name} has no format of its own.")

    def load_export(self, path: Path) -> Exported:
        """Load such a model with the framework's own loader."""
        raise NotImplementedError(f"{self.name} has no format of its own.")

    def load_export_with_defaults(self, path: Path) -> Exported | None:
        """Load it with the runtime's default settings, if `load_export` uses others."""
        return None

    def export_onnx(
        self, graph: Graph, weights: Mapping[str, Array], path: Path, opset: int
    ) -> None:
        """Write ONNX with the provider's `onnx_converter`."""
        raise NotImplementedError(f"{self.name} has no ONNX converter.")


@dataclass(frozen=True)
class Provider:
    """The target of an entry point in `unitrain.backends`. Loading it imports no framework."""

    open: Callable[[Device], Backend]
    framework: str
    """The module whose presence means that the backend is installed."""
    devices: tuple[str, ...]
    install_hint: str
    export_format: str | None = None
    export_suffix: str | None = None
    """None for a format that is a folder."""
    onnx_converter: str | None = None
    """The package, and the value of `export.via`, of the framework's own route to ONNX."""
    launcher: Launcher | None = None
    diagnosis: Diagnosis | None = None
    """What `doctor` checks of the vendor's own software."""
    priority: int = 0
    """Of several installed backends that fit the device, the highest is the default."""
    bridge: str | None = None
    """The module whose `bridge` takes custom ops, and the framework's own models and datasets."""
    versions: str = ""
    """The supported versions of the framework, as a pip specifier."""
    importer: str | None = None
    """The module whose `importer` turns the framework's models into ones for every backend."""
    oldest_opset: int = 11
    """The oldest ONNX opset that `onnx_converter` writes."""
    is_optional: bool = False
    """Whether the framework is often installed for other ends. Unless the backend is named,
    `doctor` then does not fail for it, and a job does not count on it."""
    plugins: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The module that the framework needs for a kind of device. Without it, the backend is never
    the default there."""
    seeded: Callable[[int], AbstractContextManager[None]] | None = None
    """Seeds, for a block, the generator that the framework's data transforms draw from."""
    hub: str | None = None
    """The module whose `hub` reads the framework's own files, and builds the models of the hub."""
    model_packages: tuple[str, ...] = ()
    """Other packages of the framework's models, whose functions take `num_classes` in **kwargs."""
