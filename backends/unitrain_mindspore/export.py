"""Writing MindIR."""

import tempfile
from collections.abc import Mapping, MutableMapping
from pathlib import Path

import mindspore as ms
from mindspore import ops
from mindspore.train.mind_ir_pb2 import ModelProto

from unitrain.backend import Lowerings
from unitrain.graph.replay import decomposed
from unitrain.inference.metadata import METADATA_KEY
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.interpreter import Handle
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array, as_array
from unitrain.utils.files import writing
from unitrain_mindspore.builder import DTYPES, Builder, cached
from unitrain_mindspore.graph import build_cell
from unitrain_mindspore.state import ParameterSlot


def nms(b: Builder, boxes: Handle, ranks: Handle, *, iou: float, count: int) -> Handle:
    # The op's shape inference fails on settings that are constants. Ranks are never negative.
    zero = b(cached(ops.Minimum), b(cached(ops.ReduceMin), ranks, (0, 1, 2)), b.scalar(0))
    most, *thresholds = (b(cached(ops.Add), zero, b.scalar(x)) for x in (count, iou, 0.5))
    most = b(cached(ops.Cast), most, ms.int32)
    operands = b(cached(ops.ExpandDims), boxes, 2), ranks, most, most, *thresholds
    return b(cached(ops.CombinedNonMaxSuppression, clip_boxes=False), *operands, pick=1)


def write_mindir(
    graph: Graph, weights: Mapping[str, Array], lowerings: Lowerings, path: Path, metadata: str
) -> None:
    graph, lowerings = decomposed(graph, keep=["nms"]), Lowerings(lowerings.target, lowerings)
    lowerings(nms)
    state = {name: ParameterSlot(as_array(weights[name]), name) for name in graph.state}
    examples = [
        ms.Tensor(shape=[None if is_symbolic(s) else s for s in shape], dtype=DTYPES[dtype])
        if any(map(is_symbolic, shape))
        else ms.ops.zeros(shape, DTYPES[dtype])
        for shape, dtype in (value.spec for value in graph.inputs.values())
    ]
    cell = build_cell(graph, state, lowerings)
    # MindSpore refuses most punctuation in a path, and leaves a file readable by its owner alone.
    with tempfile.TemporaryDirectory() as folder, writing(Path(folder)):
        bare = Path(folder, "model.mindir")
        ms.export(cell, *examples, file_name=str(bare), file_format="MINDIR")
        model = ModelProto.FromString(bare.read_bytes())
    # Before MindSpore 2.10, a new protobuf takes the map for a list of pairs. The bytes are alike.
    if isinstance(model.user_info, MutableMapping):
        model.user_info[METADATA_KEY] = metadata
    else:
        model.user_info.add(key=METADATA_KEY, value=metadata)
    path.write_bytes(model.SerializeToString())
