"""A writer for each kind of format. Building one finds what is missing before any work is done."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from unitrain.backend import Device, load_backend, providers
from unitrain.backend.registry import choose_backend
from unitrain.data import Batch
from unitrain.errors import ConfigError
from unitrain.export.config import DEFAULT_OPSET, ExportConfig
from unitrain.export.deployable import Deployable
from unitrain.export.process import ExportProcess
from unitrain.inference.formats import Format, require_packages
from unitrain.inference.metadata import METADATA_KEY
from unitrain.interop.stored import converts_here, export_native
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array

# The limit of a protobuf message.
_MOST_ONNX_BYTES = 2**31


class Writer(ABC):
    has_free_lengths = True

    def require_fitting(self, graph: Graph) -> None:  # noqa: B027
        """Refuse a model that is too large for the format."""

    @abstractmethod
    def write(self, source: Deployable, path: Path) -> None:
        """Write the model in float32."""


@runtime_checkable
class Quantiser(Protocol):
    def quantise(
        self, source: Deployable, float32: Path, path: Path, calibration: Iterable[Batch]
    ) -> None:
        """Write the model in 8 bits. Each of `calibration` is one sample of the graph's inputs."""


class NativeWriter(Writer):
    """A backend's own format."""

    def __init__(self, format_: Format) -> None:
        self._format = format_.name
        self._backend = choose_backend(format_.backend, Device())

    def write(self, source: Deployable, path: Path) -> None:
        metadata = source.metadata.to_json()
        if converts_here(source.graph, self._backend):
            export_native(self._backend, source.graph, source.weights, path, metadata)
            return
        with ExportProcess(f"Converting to {self._format}") as process:
            process.call(_export, self._backend, source.graph, source.weights, path, metadata)


class OnnxWriter(Writer):
    def __init__(self, config: ExportConfig, default_opset: int = DEFAULT_OPSET) -> None:
        require_packages("Exporting to ONNX", "onnx", "onnx", "onnxruntime")
        self._opset = config.opset or default_opset
        self._via = config.via
        backends = (name for name, p in providers().items() if p.onnx_converter == config.via)
        self._backend = next(backends, None)
        if self._backend:
            choose_backend(self._backend, Device())
            require_packages(f"export.via={config.via}", config.via, config.via)

    def require_fitting(self, graph: Graph) -> None:
        size = 4 * sum(math.prod(value.spec.shape) for value in graph.state.values())
        if size >= _MOST_ONNX_BYTES:
            raise ConfigError(
                f"The weights take {size / 1e9:.1f} GB, and an ONNX file holds at most 2 GB.",
                "Use export.format=mindir, paddle or hf.",
            )

    def write(self, source: Deployable, path: Path) -> None:
        from unitrain.export.onnx_writer import adopt_onnx, to_onnx

        metadata = {METADATA_KEY: source.metadata.to_json()}
        if self._backend:
            with ExportProcess(f"Converting with {self._via}") as process:
                parts = source.graph, source.weights, path, self._opset
                process.call(_export_onnx, self._backend, *parts)
            model = adopt_onnx(path, source.graph, metadata)
        else:
            model = to_onnx(source.graph, source.weights, metadata, self._opset)
        path.write_bytes(model.SerializeToString())

    def quantise(
        self, source: Deployable, float32: Path, path: Path, calibration: Iterable[Batch]
    ) -> None:
        from unitrain.export.int8 import quantise_onnx

        with ExportProcess("Quantising") as process:
            process.call(quantise_onnx, float32, path, list(calibration), source.metadata)


def _export(
    backend: str, graph: Graph, weights: Mapping[str, Array], path: Path, metadata: str
) -> None:
    load_backend(backend).export(graph, weights, path, metadata)


def _export_onnx(
    backend: str, graph: Graph, weights: Mapping[str, Array], path: Path, opset: int
) -> None:
    load_backend(backend).export_onnx(graph, weights, path, opset)
