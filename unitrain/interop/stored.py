"""Stored graphs that name what is outside the package. They only ever name it."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.backend import providers
from unitrain.backend.lowering import EXTERNAL
from unitrain.errors import ConfigError, ExportError, UnitrainError
from unitrain.graph.frozen import NATIVE
from unitrain.graph.function import Mode
from unitrain.interop.bridge import Native, bridge_of
from unitrain.interop.custom_ops import CustomOp
from unitrain.interop.wrap_native import NativeModule, keys_of, natives_in, tensors_of
from unitrain.nn import Module
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.ir import Graph, Node
from unitrain.ops.spec import Array

_SHOWN_LINES = 8


def with_native_models(graph: Graph, weights: Mapping[str, Array], model: Module) -> Graph:
    """Where a stored graph calls a native model, have it call a copy of `model` with `weights`."""
    if all(node.op != NATIVE for node in graph.nodes):
        return graph
    model = copy.deepcopy(model)
    model.load_state(weights)
    natives = natives_in(model)

    def bound(node: Node) -> Node:
        module = natives.get(node.attrs["path"]) if node.op == NATIVE else None
        if module is None:
            return node
        return dataclasses.replace(node, op=_NativeOp.of(module, node).name, attrs={})

    return dataclasses.replace(graph, nodes=[bound(node) for node in graph.nodes])


def native_backend(graph: Graph) -> str | None:
    """Name the backend of the native model that a restored graph calls, if it calls one."""
    calls = (node.op.split(":") for node in graph.nodes)
    return next((parts[1] for parts in calls if parts[0] == NATIVE and len(parts) > 1), None)


def native_models(graph: Graph, backend: str) -> list[Any]:
    ops = (EXTERNAL.get(name) for name in dict.fromkeys(node.op for node in graph.nodes))
    return [op.model(backend) for op in ops if isinstance(op, _NativeOp)]


def place(graph: Graph, backend: str | None, mode: Mode) -> tuple[str | None, Mode]:
    """Return the backend and the mode in which a restored graph runs."""
    own = native_backend(graph)
    if own and backend not in (None, own):
        raise foreign_target(own)
    return (own, "eager") if own else (backend, mode)


def converts_here(graph: Graph, backend: str) -> bool:
    """Whether the framework's converter needs the user's code as this process has imported it."""
    if native_backend(graph):
        return True
    has_custom_ops = any(node.op in EXTERNAL for node in graph.nodes)
    is_loaded = providers()[backend].framework in sys.modules
    return has_custom_ops and is_loaded and bridge_of(backend).compiles_from_source


def export_native(
    backend: str, graph: Graph, weights: Mapping[str, Array], path: Path, metadata: str
) -> None:
    """Write the backend's own format in this process."""
    if (own := native_backend(graph)) and own != backend:
        raise foreign_target(own)
    try:
        bridge_of(backend).export(graph, weights, path, metadata)
    except (UnitrainError, OSError):
        raise
    except Exception as error:
        reason = [line.strip() for line in str(error).splitlines() if line.strip()][:_SHOWN_LINES]
        raise ExportError(
            "\n  ".join([f"{backend} cannot convert the model ({type(error).__name__}).", *reason]),
            "No file was written. If it computes with its batch size, try export.batch_size.",
        ) from error


class _NativeOp(CustomOp):
    """A native model with its weights, as one op. The next one at the same path replaces it."""

    @classmethod
    def of(cls, module: NativeModule, node: Node) -> _NativeOp:
        name = f"{NATIVE}:{module.backend}:{node.attrs['path']}"
        op = cls(name, lambda *inputs: module.probe(inputs)[1])
        native = module._native
        keys = keys_of(module.probe([value.spec for value in node.inputs])[0])
        op.lowering("numpy")(lambda *inputs: _evaluate(native, inputs))
        # Entered as a lowering, so that it travels with the op.
        op.lowering(module.backend)(lambda: (native, keys))
        return op

    def model(self, backend: str) -> Any:
        return self._lowerings[backend]()[0].model

    def _compute(self, target: str, context: object, call: Call, operands: Sequence[Handle]) -> Any:
        if target == "numpy":
            return self._lowerings[target](*operands)
        if target not in self._lowerings:
            raise foreign_target(self.name.split(":")[1])
        native, keys = self._lowerings[target]()
        return native.lower(context, operands, keys)


def foreign_target(backend: str) -> ConfigError:
    provider = providers()[backend]
    converter = provider.onnx_converter
    return ConfigError(
        f"The model is {backend}'s own, so it has no neutral graph for another target.",
        f"Run it with backend={backend}, and export it with export.format={provider.export_format}"
        f"{f', or for ONNX export.via={converter}' if converter else ''}.",
    )


def _evaluate(native: Native, inputs: Sequence[Array]) -> list[Array]:
    return [np.array(x.numpy()) for x in tensors_of(native, native.evaluate(inputs))]
