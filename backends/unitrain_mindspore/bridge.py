"""MindSpore's side of custom ops, native Cells and `mindspore.dataset` pipelines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import mindspore as ms
import mindspore.dataset as ds

from unitrain.backend import Backend
from unitrain.errors import DataError
from unitrain.interop.bridge import Bridge
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array
from unitrain.ops.variables import Variable
from unitrain_mindspore import cpu, instruction_set
from unitrain_mindspore.export import write_mindir
from unitrain_mindspore.lowering import lowering
from unitrain_mindspore.to_native import to_cell
from unitrain_mindspore.wrap_native import NativeCell


class MindSporeBridge(Bridge):
    model_class = ms.nn.Cell
    native = NativeCell
    compiles_from_source = True

    def seed(self, seed: int) -> None:
        ms.set_seed(seed)
        ms.manual_seed(seed)

    def lower_custom(
        self, function: Callable[..., Any], context: Any, operands: Sequence[Handle]
    ) -> Any:
        return function(context, *operands)

    def to_native(
        self, backend: Backend, training: Graph, evaluation: Graph, state: Mapping[str, Variable]
    ) -> Any:
        instruction_set.limit()
        return to_cell(training, evaluation, state, on_cpu=backend.device.kind == "cpu")

    def export(self, graph: Graph, weights: Mapping[str, Array], path: Path, card: str) -> None:
        on_cpu = ms.get_context("device_target") == "CPU"
        write_mindir(graph, weights, cpu.lowering if on_cpu else lowering, path, card)

    def is_pipeline(self, dataset: object) -> bool:
        return isinstance(dataset, ds.Dataset)

    def pipeline_length(self, pipeline: Any) -> int:
        batching = _batching(pipeline)
        count = pipeline.get_dataset_size()
        if batching is None:
            return int(count)
        if count != batching.get_dataset_size() or callable(batching.batch_size):
            raise DataError(
                "The pipeline's samples cannot be counted, because of how it makes batches.",
                "Leave .batch() out: batch_size sets the size.",
            )
        if batching.drop_remainder:
            return int(count * batching.batch_size)
        return int(batching.children[0].get_dataset_size())

    def pipeline_samples(self, pipeline: Any, seed: int) -> Iterator[Any]:
        # Shuffles and transforms take their seeds when the iterator is made.
        ds.config.set_seed(seed)
        rows = pipeline.create_tuple_iterator(num_epochs=1, output_numpy=True)
        if _batching(pipeline) is None:
            return map(tuple, rows)
        return (sample for columns in rows for sample in zip(*columns, strict=True))


def _batching(pipeline: Any) -> Any:
    """Return the last step of the pipeline that makes batches, if there is one."""
    if isinstance(pipeline, ds.BatchDataset | ds.PaddedBatchDataset):
        return pipeline
    if isinstance(pipeline, ds.BucketBatchByLengthDataset):
        raise DataError(
            "The pipeline makes batches of several shapes.", "Pad its samples to one length."
        )
    return _batching(pipeline.children[0]) if pipeline.children else None


bridge = MindSporeBridge()
