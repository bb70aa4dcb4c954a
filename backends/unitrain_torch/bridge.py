"""PyTorch's side of custom ops, `to_native` and foreign datasets. Its own models are imported."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

import torch

from unitrain.backend import Backend
from unitrain.data.framework_datasets import seeded_globals
from unitrain.errors import DataError
from unitrain.interop.bridge import Bridge
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Graph
from unitrain.ops.variables import Variable
from unitrain.utils.seeding import generator
from unitrain_torch.backend import TorchBackend
from unitrain_torch.to_native import ConvertedModule

_END = object()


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

    def pipeline_length(self, pipeline: Any) -> int:
        if not isinstance(pipeline, Sized):
            # Counting its samples might never end.
            raise DataError(
                f"The dataset, a {type(pipeline).__name__}, has no length.",
                "Give it a __len__ that returns the number of samples in an epoch.",
            )
        return len(pipeline)

    def pipeline_samples(self, pipeline: Any, seed: int) -> Iterator[Any]:
        # Chained, so that `__iter__` is called at the first sample, under its seed.
        samples, seeds = itertools.chain(pipeline), generator(seed, "pipeline")
        while True:
            with seeded_globals(int(seeds.integers(2**32))):
                sample = next(samples, _END)
            if sample is _END:
                return
            yield sample


bridge = TorchBridge()
