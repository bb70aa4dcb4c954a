"""Paddle's side of custom ops, native Layers and foreign datasets."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import paddle

from unitrain.backend import Backend
from unitrain.inference.sidecar import write_sidecar
from unitrain.interop.bridge import Bridge
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array
from unitrain.ops.variables import Variable
from unitrain_paddle.export import write_inference_model
from unitrain_paddle.to_native import to_layer
from unitrain_paddle.wrap_native import NativeLayer


class PaddleBridge(Bridge):
    model_class = paddle.nn.Layer
    native = NativeLayer

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def lower_custom(
        self, function: Callable[..., Any], context: Any, operands: Sequence[Handle]
    ) -> Any:
        return function(*operands)

    def to_native(
        self, backend: Backend, training: Graph, evaluation: Graph, state: Mapping[str, Variable]
    ) -> Any:
        return to_layer(training, evaluation, state, on_cpu=backend.device.kind == "cpu")

    def export(self, graph: Graph, weights: Mapping[str, Array], path: Path, card: str) -> None:
        write_sidecar(path, card, write_inference_model(graph, weights, path))

    def is_pipeline(self, dataset: object) -> bool:
        return isinstance(dataset, paddle.io.IterableDataset)

    def pipeline_length(self, pipeline: Any) -> int | None:
        # The base class has a `__len__` that raises.
        has_length = type(pipeline).__len__ is not paddle.io.IterableDataset.__len__
        return len(pipeline) if has_length else None


bridge = PaddleBridge()
