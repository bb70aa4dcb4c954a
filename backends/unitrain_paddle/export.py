"""Writing a Paddle inference model, and ONNX from it by Paddle's own converter."""

import functools
import math
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import paddle
import paddle.nn.functional as F  # noqa: N812

from unitrain.backend import Lowerings
from unitrain.graph.replay import decomposed
from unitrain.interop.stored import native_backend
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.ir import Graph, Value
from unitrain.ops.spatial import Interpolation, Pair, bilinear_matrix, nearest_sources
from unitrain.ops.spec import Array, as_array
from unitrain_paddle import lowering as plain
from unitrain_paddle.builder import Builder

# The names that PaddleClas, PaddleX and FastDeploy look for in a model's folder.
PROGRAM, PARAMETERS = "inference.json", "inference.pdiparams"

# Users deploy the file with Paddle Inference's defaults, which move every op to oneDNN.
lowering = Lowerings("Paddle", plain.lowering)


def _exact_for_integers(lower: Callable[..., Handle]) -> Callable[..., Handle]:
    """oneDNN, which Paddle Inference turns on by default, computes int32 in floats."""

    def exact(call: Call, *operands: Handle) -> Handle:
        if call.outputs[0].dtype != "int32":
            return lower(call, *operands)
        return lower(call, *(x.astype("int64") for x in operands)).astype("int32")

    return exact


def _at_one_rank(lower: Callable[..., Handle]) -> Callable[..., Handle]:
    """oneDNN raises if both operands are broadcast, and one of them has fewer axes."""

    def ranked(call: Call, *operands: Handle) -> Handle:
        shape = call.outputs[0].shape
        if any(spec.shape == shape for spec in call.inputs):
            return lower(call, *operands)
        missing = [list(range(len(shape) - x.ndim)) for x in operands]
        pairs = zip(operands, missing, strict=True)
        return lower(call, *(paddle.unsqueeze(x, axes) if axes else x for x, axes in pairs))

    return ranked


for _op in ("add", "subtract", "multiply"):
    lowering.table[_op] = _exact_for_integers(_at_one_rank(lowering.table[_op]))


def _for_inference(lower: Callable[..., Handle]) -> Callable[..., Handle]:
    """Otherwise the kernel would keep all its gates for a backward pass."""
    return lambda call, *operands: lower(call, *(plain.detach(call, x) for x in operands))


for _op in ("lstm", "gru"):
    lowering.table[_op] = _for_inference(lowering.table[_op])


@lowering
def conv2d(call: Call, x: Handle, *weights: Handle, padding: Pair, **settings: Any) -> Handle:
    if plain.has_empty_windows(call):
        x, padding = F.pad(x, [padding[1], padding[1], padding[0], padding[0]]), (0, 0)
    return plain.conv2d(call, x, *weights, padding=padding, **settings)


@lowering
def leaky_relu(call: Call, x: Handle, *, slope: float) -> Handle:
    # The passes that fuse the op into a convolution or a matmul crash.
    return F.relu(x) - F.relu(-x) * slope


@lowering
def concat(call: Call, *xs: Handle, axis: int) -> Handle:
    # oneDNN fuses a reshape into the op before it, whose shape a concat after it then refuses.
    parts = (paddle.assign(x) if x.get_defining_op().name() == "pd_op.reshape" else x for x in xs)
    return plain.concat(call, *parts, axis=axis)


@lowering
def matmul(call: Call, a: Handle, b: Handle) -> Handle:
    # oneDNN's matmul misreads the layout that its convolutions leave. `assign` makes it plain.
    return paddle.matmul(paddle.assign(a), paddle.assign(b))


@lowering
def layer_norm(call: Call, x: Handle, weight: Handle, bias: Handle, *, eps: float) -> Handle:
    if not x.stop_gradient:
        return plain.layer_norm(call, x, weight, bias, eps=eps)
    # x may be a constant, and with oneDNN the pass that folds constants raises for the fused op.
    centred = x - mean(call, x, axes=(1,), keepdims=True)
    variance = mean(call, centred.square(), axes=(1,), keepdims=True)
    return centred * paddle.rsqrt(variance + eps) * weight + bias


@lowering
def mean(call: Call, x: Handle, *, axes: tuple[int, ...], keepdims: bool) -> Handle:
    # paddle2onnx has no mean below opset 11, and oneDNN's prints a line to stdout.
    if x.ndim == 4 and axes == (2, 3):
        pooled = F.adaptive_avg_pool2d(x, 1)
        return pooled if keepdims else paddle.flatten(pooled, 1)
    count = math.prod(call.inputs[0].shape[axis] for axis in axes)
    total = functools.partial(plain.sum_, call, axes=axes, keepdims=keepdims)
    return total(x) / total(paddle.ones_like(x)) if is_symbolic(count) else total(x) * (1 / count)


@lowering
def resize(call: Call, x: Handle, *, size: Pair, mode: Interpolation) -> Handle:
    # With oneDNN, interpolate raises.
    axes = list(zip(call.inputs[0].shape[2:], size, strict=True))
    if mode == "nearest":
        rows, columns = (paddle.assign(nearest_sources(*axis)) for axis in axes)
        return paddle.gather(paddle.gather(x, rows, 2), columns, 3)
    rows, columns = (paddle.assign(bilinear_matrix(*axis).T.copy()) for axis in axes)
    turn = [0, 1, 3, 2]
    return matmul(call, matmul(call, x, columns).transpose(turn), rows).transpose(turn)


@lowering
def nms(call: Call, boxes: Handle, ranks: Handle, *, iou: float, count: int) -> Handle:
    # The least score, no limit before and `count` after, the IoU, sides without an added pixel,
    # a constant threshold, and no background class.
    settings = 0.5, -1, count, iou, True, 1.0, -1
    kept, places, _ = paddle._C_ops.multiclass_nms3(
        boxes, ranks.transpose([0, 2, 1]), None, *settings
    )
    zeros = paddle.zeros_like(ranks[:, :, 0].flatten())
    survivors = paddle.scatter(zeros, places.flatten(), kept[:, 1])
    return paddle.topk(survivors.reshape([-1, call.inputs[0].shape[1]]), count)[0]


def write_inference_model(graph: Graph, weights: Mapping[str, Array], folder: Path) -> list[Path]:
    """Return the files that were written. A model without weights has only the program."""
    graph = decomposed(graph, keep=["nms"])
    weights = {name: as_array(array) for name, array in weights.items()}
    if native_backend(graph):
        from unitrain_paddle.to_native import save_with_jit

        save_with_jit(graph, weights, (folder / PROGRAM).with_suffix(""))
        return [folder / PROGRAM, folder / PARAMETERS]
    program, scope, place = paddle.static.Program(), paddle.static.Scope(), paddle.CPUPlace()
    arrays = {value: weights[name] for name, value in graph.state.items()} | graph.constants
    with (
        paddle.pir_utils.IrGuard(),
        paddle.static.program_guard(program, paddle.static.Program()),
        paddle.static.scope_guard(scope),
        warnings.catch_warnings(),
    ):
        # Paddle's own full_like sets this off.
        warnings.filterwarnings("ignore", "(Tensor|Value) do not have 'place' interface")
        warnings.filterwarnings("ignore", "no variable in your model")
        values = {}
        for name, value in graph.inputs.items():
            shape = [-1 if is_symbolic(size) else size for size in value.spec.shape]
            values[value] = paddle.static.data(name, shape, value.spec.dtype)
            # This marks all that is computed from an input, for `layer_norm` to see.
            values[value].stop_gradient = value.spec.dtype != "float32"
        # Paddle refuses an input that no output depends on.
        needed = _needed_values(graph)
        feeds = [handle for value, handle in values.items() if value in needed]
        for value, array in arrays.items():
            name = f"weight_{value.id}"
            fixed = paddle.ParamAttr(name, paddle.nn.initializer.Constant(), trainable=False)
            values[value] = paddle.static.create_parameter(*value.spec, attr=fixed)
            scope.var(name).get_tensor().set(array, place)
        Builder(lowering, values).build(graph.nodes)
        # Without a copy, an output that is an input or another output cannot be loaded.
        fetches = [paddle.assign(values[value]) for value in graph.outputs.values()]
        prefix, executor = str((folder / PROGRAM).with_suffix("")), paddle.static.Executor(place)
        paddle.static.save_inference_model(prefix, feeds, fetches, executor, program=program)
    return [file for file in (folder / PROGRAM, folder / PARAMETERS) if file.exists()]


def _needed_values(graph: Graph) -> set[Value]:
    needed = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
    return needed


def write_onnx(graph: Graph, weights: Mapping[str, Array], path: Path, opset: int) -> None:
    """The converter aborts the process for an op that it lacks."""
    import paddle2onnx

    # Paddle's handler would bury the converter's last words under a C++ traceback.
    paddle.disable_signal_handler()
    with tempfile.TemporaryDirectory(dir=path.parent) as name:
        folder = Path(name)
        write_inference_model(graph, weights, folder)
        paddle2onnx.export(
            *map(str, (folder / PROGRAM, folder / PARAMETERS, path)),
            opset_version=opset,
            auto_upgrade_opset=False,
            enable_onnx_checker=True,
            # The default optimiser runs pip install.
            optimize_tool=None,
        )
