"""Quantising an ONNX model to 8 bits, with ONNX Runtime's tools."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from unitrain.data import Batch
from unitrain.inference import ExportMetadata
from unitrain.inference.metadata import METADATA_KEY


class _Reader:
    def __init__(self, samples: Sequence[Batch], batch_size: int) -> None:
        self._batches = (
            {name: np.repeat(row, batch_size, axis=0) for name, row in sample.items()}
            for sample in samples
        )

    def get_next(self) -> Batch | None:
        return next(self._batches, None)


def quantise_onnx(
    float32: Path, path: Path, samples: Sequence[Batch], metadata: ExportMetadata
) -> None:
    # This folds BatchNorm into the convolutions, and turns Constant nodes into weights.
    folded = float32.with_suffix(".folded.onnx")
    quantization.quant_pre_process(float32, folded, skip_symbolic_shape=True)
    quantization.quantize_static(
        folded,
        path,
        _Reader(samples, metadata.fixed_batch or 1),
        quant_format=quantization.QuantFormat.QDQ,
        nodes_to_exclude=_tail(folded),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {METADATA_KEY: metadata.to_json()})
    onnx.save(model, path)


def _tail(path: Path) -> list[str]:
    """Name the nodes after the last matmul. They cost little, and boxes need more than 8 bits."""
    model, needed, tail = onnx.load(path), set[str](), []
    for number, node in reversed(list(enumerate(model.graph.node))):
        node.name = f"{node.op_type}_{number}"
        if node.op_type in ("Conv", "Gemm", "MatMul") or needed.intersection(node.output):
            needed.update(node.input)
        else:
            tail.append(node.name)
    onnx.save(model, path)
    return tail
