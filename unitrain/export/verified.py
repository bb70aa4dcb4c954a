"""Exporting a model: the file is written aside, run, compared, and only then put in place."""

import importlib.util
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.backend import Device, choose_backend
from unitrain.errors import ConfigError, ExportError
from unitrain.export import processes
from unitrain.files import writing
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.ir import Graph
from unitrain.ops.spec import Array
from unitrain.seeding import generator

# The largest difference allowed, as a share of the output's largest magnitude.
TOLERANCE = 1e-4
_BATCH_SIZES = (1, 3)


def export_model(model: FrozenModel, path: Path, description: Mapping[str, Any]) -> float:
    """Write the format that `path`'s suffix names, and return its relative difference."""
    _require_format(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
            draft = Path(folder, f"model{path.suffix}").resolve()
            if path.suffix == ".onnx":
                from unitrain.export.onnx_writer import to_onnx

                metadata = {"unitrain": json.dumps(description)}
                draft.write_bytes(
                    to_onnx(model.graph, model.weights(), metadata).SerializeToString()
                )
            else:
                processes.write_in_subprocess(draft, model.graph, model.weights())
            difference = _verify(model, draft)
            draft.replace(path)
    return difference


def _require_format(path: Path) -> None:
    native = processes.native_formats()
    if path.suffix == ".onnx":
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise ConfigError(
                "Exporting to ONNX needs the packages onnx and onnxruntime.",
                'Run pip install ".[onnx]" in unitrain\'s source folder.',
            )
    elif path.suffix[1:] in native:
        choose_backend(native[path.suffix[1:]], Device())
    else:
        suffixes = " or ".join(f".{name}" for name in ("onnx", *native))
        raise ConfigError(f"The suffix of {path} names no format.", f"End the name in {suffixes}.")


def _verify(model: FrozenModel, path: Path) -> float:
    fixed = model.graph.fixed_batch
    batches = [_probe(model.graph, size) for size in ([fixed] if fixed else _BATCH_SIZES)]
    results = processes.run_in_subprocess(path, [list(batch.values()) for batch in batches])
    largest = 0.0
    for batch, outputs in zip(batches, results, strict=True):
        expected = on_host(model)(**batch)
        for (name, tensor), actual in zip(expected.items(), outputs, strict=True):
            difference = _relative_difference(actual, tensor.numpy())
            if not difference <= TOLERANCE:
                raise ExportError(
                    f"The exported model's {name}, of shape {actual.shape}, differs from the "
                    f"checkpoint's, of shape {tensor.shape}, by {difference:.1e} of its size; "
                    f"{TOLERANCE:.0e} is allowed.",
                    "No file was written. Try another export.format, and report this as a bug.",
                )
            largest = max(largest, difference)
    return largest


def _probe(graph: Graph, size: int) -> dict[str, Array]:
    """Make inputs that are spread as normalised data is. 0 and 1 suit any integer input."""
    rng = generator(0, "export", size)
    batch = {}
    for name, value in graph.inputs.items():
        shape, dtype = (size, *value.spec.shape[1:]), value.spec.dtype
        values = rng.standard_normal(shape) if dtype == "float32" else rng.integers(2, size=shape)
        batch[name] = values.astype(dtype)
    return batch


def _relative_difference(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    differing = actual != expected
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=np.finfo(np.float32).tiny)
    return float(np.abs(actual[differing] - expected[differing]).max(initial=0) / scale)
