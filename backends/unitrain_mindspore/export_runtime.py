"""Running MindIR with MindSpore's own loader."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import mindspore as ms
from google.protobuf.message import DecodeError
from mindspore.train.mind_ir_pb2 import ModelProto

from unitrain.backend import Exported
from unitrain.inference.errors import damaged, foreign
from unitrain.inference.metadata import METADATA_KEY
from unitrain.ops.spec import Array
from unitrain_mindspore.state import download, upload

# These evaluate Python source or load a library that the file names. unitrain writes none of them.
_OPS_THAT_RUN_CODE = ("PyExecute", "PyInterpret", "PyFunc", "Custom")
# This one refuses to run a loaded graph in PyNative mode.
_NEEDS_GRAPH_MODE = ms.__version__.startswith("2.7.0rc")


def load_mindir(path: Path) -> Exported:
    model = _parsed(path)
    metadata, shapes = _vetted_metadata(path, model), _shapes_to_declare(model)
    # It holds a copy of the weights.
    del model
    try:
        cell = ms.nn.GraphCell(ms.load(str(path)))
    except (RuntimeError, ValueError) as error:
        raise damaged(path, error) from error

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        tensors = list(map(upload, inputs.values()))
        if any(-1 in shape for shape in shapes) and cell.get_inputs() is None:
            cell.set_inputs(*map(_placeholder, tensors, shapes))
        with _graph_mode() if _NEEDS_GRAPH_MODE else contextlib.nullcontext():
            results = cell(*tensors)
        return [download(r) for r in (results if isinstance(results, tuple) else [results])]

    return Exported(metadata, run)


def _placeholder(example: Any, shape: list[int]) -> Any:
    if -1 not in shape:
        return example
    return ms.Tensor(shape=[None if size == -1 else size for size in shape], dtype=example.dtype)


@contextlib.contextmanager
def _graph_mode() -> Iterator[None]:
    before = ms.get_context("mode")
    ms.set_context(mode=ms.GRAPH_MODE)
    try:
        yield
    finally:
        ms.set_context(mode=before)


def _parsed(path: Path) -> Any:
    """Read the file as plain data, before MindSpore's loader sees it."""
    try:
        return ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise damaged(path, error) from error


def _shapes_to_declare(model: Any) -> list[list[int]]:
    """A GraphCell compiles again for each new shape, and fails to if the graph has a loop."""
    has_loop = any("Switch" in op for op in _op_names(model))
    return [list(each.tensor[0].dims) for each in model.graph.input] if has_loop else []


def _vetted_metadata(path: Path, model: Any) -> str:
    info = model.user_info
    # It may be a list of pairs: see `write_mindir`.
    entries = info if isinstance(info, Mapping) else {entry.key: entry.value for entry in info}
    if METADATA_KEY not in entries:
        raise foreign(path, f"its user_info has no entry {METADATA_KEY!r}")
    for op in _op_names(model):
        if any(name in op for name in _OPS_THAT_RUN_CODE):
            raise foreign(path, f"it has the op {op}, which would run code from the file")
    return str(entries[METADATA_KEY])


def _op_names(model: Any) -> set[str]:
    nodes = (node for graph in (model.graph, *model.functions) for node in graph.node)
    return {entry.op_type for entry in (*nodes, *model.primitives)}
