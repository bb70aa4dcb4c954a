"""PyTorch's side of custom ops, `to_native` and foreign datasets. Its own models are imported."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from unitrain.backend import Backend
from unitrain.interop.bridge import Bridge
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Graph
from unitrain.ops.variables import Variable
from unitrain_torch.backend import TorchBackend
from unitrain_torch.to_native import ConvertedModule


class TorchBridge(Bridge):
    model_class = torch.nn.Module

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def lower_custom(
        self, function: Callable[..., Any], context: Any, operands: Sequence[Handle]
    ) -> Any:
        return function(*operands)

    def to_native(
        self, backend: Backend, training: Graph, evaluation: Graph, state: Mapping[str, Variable]
    ) -> Any:
        assert isinstance(backend, TorchBackend)
        return ConvertedModule(training, evaluation, state).to(backend.torch_device)

    def is_pipeline(self, dataset: object) -> bool:
        return isinstance(dataset, torch.utils.data.IterableDataset)


bridge = TorchBridge()
