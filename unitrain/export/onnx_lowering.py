"""Each primitive op in ONNX's operators, for opsets from 11 on."""

import math
from collections.abc import Callable

from unitrain.backend import Lowerings
from unitrain.export import onnx_recurrences
from unitrain.export.onnx_builder import Builder, element_type
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.spatial import Interpolation, Pair
from unitrain.ops.spec import DType, Shape

lowering = Lowerings("ONNX", onnx_recurrences.lowering)

_DIRECT = {
    "negative": "Neg",
    "abs": "Abs",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "sin": "Sin",
    "cos": "Cos",
    "erf": "Erf",
    "floor": "Floor",
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "equal": "Equal",
    "less": "Less",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "where": "Where",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "matmul": "MatMul",
    "concat": "Concat",
    "take": "Gather",
    "take_along_axis": "GatherElements",
    "copy": "Identity",
    "detach": "Identity",
}


def _direct(op: str) -> Callable[..., str]:
    return lambda w, *operands, **attrs: w(op, *operands, **attrs)


lowering.table.update({name: _direct(op) for name, op in _DIRECT.items()})


@lowering
def cast(w: Builder, x: str, *, dtype: DType) -> str:
    return w("Cast", x, to=element_type(dtype))


@lowering
def ones_like(w: Builder, x: str) -> str:
    return w("Expand", w.like_input(1), w("Shape", x))


@lowering
def floor_divide(w: Builder, a: str, b: str) -> str:
    # Div cuts towards zero, but Mod takes the divisor's sign.
    return w("Div", w("Sub", a, w("Mod", a, b)), b)


@lowering
def all_finite(w: Builder, *xs: str) -> str:
    # x - x is 0 where x is finite and NaN elsewhere.
    totals = [w("ReduceSum", w("Sub", x, x), keepdims=0) for x in xs]
    return w("Not", w("IsNaN", w("Sum", *totals)))


def _has_extrema(w: Builder) -> bool:
    """Max and Min take integers only from opset 12 on."""
    return w.opset >= 12 or w.call.outputs[0].dtype == "float32"


@lowering
def maximum(w: Builder, a: str, b: str) -> str:
    return w("Max", a, b) if _has_extrema(w) else w("Where", w("Less", a, b), b, a)


@lowering
def minimum(w: Builder, a: str, b: str) -> str:
    return w("Min", a, b) if _has_extrema(w) else w("Where", w("Less", a, b), a, b)


@lowering
def less_equal(w: Builder, a: str, b: str) -> str:
    return w("LessOrEqual", a, b) if w.opset >= 12 else w("Or", w("Less", a, b), w("Equal", a, b))


@lowering
def relu6(w: Builder, x: str) -> str:
    return w("Clip", x, w.like_input(0), w.like_input(6))


@lowering
def leaky_relu(w: Builder, x: str, *, slope: float) -> str:
    return w("LeakyRelu", x, alpha=slope)


@lowering
def hardsigmoid(w: Builder, x: str) -> str:
    return w("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@lowering
def hardswish(w: Builder, x: str) -> str:
    return w("HardSwish", x) if w.opset >= 14 else w("Mul", x, hardsigmoid(w, x))


def _along_axis(w: Builder, op: str, x: str, axis: int) -> str:
    """Before opset 13, these ops work on all the axes from `axis` on."""
    order = list(range(w.call.inputs[0].ndim))
    last = order[-1]
    if w.opset >= 13 or axis == last:
        return w(op, x, axis=axis)
    order[axis], order[last] = last, axis
    return w("Transpose", w(op, w("Transpose", x, perm=order), axis=last), perm=order)


@lowering
def softmax(w: Builder, x: str, *, axis: int) -> str:
    return _along_axis(w, "Softmax", x, axis)


@lowering
def log_softmax(w: Builder, x: str, *, axis: int) -> str:
    return _along_axis(w, "LogSoftmax", x, axis)


@lowering
def silu(w: Builder, x: str) -> str:
    return w("Mul", x, w("Sigmoid", x))


@lowering
def gelu(w: Builder, x: str) -> str:
    share = w("Add", w("Erf", w("Div", x, w.like_input(math.sqrt(2)))), w.like_input(1))
    return w("Mul", w("Mul", x, share), w.like_input(0.5))


@lowering
def reshape(w: Builder, x: str, *, shape: Shape) -> str:
    return w("Reshape", x, w.integers(*shape))


@lowering
def reshape_to(w: Builder, x: str, *free: str, shape: Shape) -> str:
    values = (w("Reshape", size, w.integers(1)) for size in free)
    sizes = (next(values) if is_symbolic(size) else w.integers(size) for size in shape)
    return w("Reshape", x, w("Concat", *sizes, axis=0))


@lowering
def axis_size(w: Builder, x: str, *, axis: int) -> str:
    return w("Gather", w("Shape", x), w.constant(axis, "int64"))


@lowering
def range_(w: Builder, count: str, *, size: int) -> str:
    return w("Range", w.like_input(0), count, w.like_input(1))


@lowering
def permute(w: Builder, x: str, *, axes: tuple[int, ...]) -> str:
    return w("Transpose", x, perm=axes)


@lowering
def broadcast_to(w: Builder, x: str, *, shape: Shape) -> str:
    return w("Expand", x, w.integers(*(max(size, 1) for size in shape)))


@lowering
def slice_(w: Builder, x: str, *, axis: int, start: int, stop: int, step: int) -> str:
    return w("Slice", x, *map(w.integers, (start, stop, axis, step)))


@lowering
def sum_(w: Builder, x: str, *, axes: tuple[int, ...], keepdims: bool) -> str:
    return w.reduce("ReduceSum", x, axes, keepdims)


@lowering
def mean(w: Builder, x: str, *, axes: tuple[int, ...], keepdims: bool) -> str:
    if w.call.inputs[0].ndim == 4 and axes == (2, 3):
        # Runtimes have a quantised kernel for this op, and one for their convolutions' layout.
        pooled = w("GlobalAveragePool", x)
        return pooled if keepdims else w("Flatten", pooled)
    return w.reduce("ReduceMean", x, axes, keepdims)


@lowering
def max_(w: Builder, x: str, *, axes: tuple[int, ...], keepdims: bool) -> str:
    return w.reduce("ReduceMax", x, axes, keepdims)


@lowering
def argmax(w: Builder, x: str, *, axis: int) -> str:
    return w("ArgMax", x, axis=axis, keepdims=0)


@lowering
def argsort(w: Builder, x: str) -> str:
    # TopK puts the earlier of equal elements first.
    size = w("Gather", w("Shape", x), w.integers(-1))
    return w.several("TopK", 2, x, size, axis=-1, largest=0)[1]


@lowering
def largest(w: Builder, x: str, *, count: int) -> str:
    return w.several("TopK", 2, x, w.integers(count), axis=1)[1]


@lowering
def nms(w: Builder, boxes: str, ranks: str, *, iou: float, count: int) -> str:
    by_class = w("Transpose", ranks, perm=(0, 2, 1))
    limits = w.integers(count), w.constant([iou], "float32"), w.constant([0.5], "float32")
    # Each row of its result is an image, a class and a box.
    kept = w("Gather", w("NonMaxSuppression", boxes, by_class, *limits), w.integers(0, 2), axis=1)
    by_box = w.reduce("ReduceMax", ranks, (2,), False)
    zeros = w("Expand", w.like_input(0), w("Shape", by_box))
    survivors = w("ScatterND", zeros, kept, w("GatherND", by_box, kept))
    return w.several("TopK", 2, survivors, w.integers(count), axis=1)[0]


@lowering
def cumsum(w: Builder, x: str, *, axis: int) -> str:
    return w("CumSum", x, w.constant(axis, "int64"))


@lowering
def scatter_add(w: Builder, x: str, positions: str, source: str) -> str:
    if w.opset >= 16:
        return w("ScatterElements", x, positions, source, axis=1, reduction="add")
    # Older opsets can only replace elements, so each position is compared with each place.
    zero, one = (w.constant(number, "int64") for number in (0, 1))
    places = w("Range", zero, w("Gather", w("Shape", x), one), one)
    positions, source = (w.with_axes("Unsqueeze", each, 2) for each in (positions, source))
    spread = w("Where", w("Equal", positions, places), source, w.like_input(0))
    return w("Add", x, w.reduce("ReduceSum", spread, (1,), False))


@lowering
def linear(w: Builder, *operands: str) -> str:
    return w("Gemm", *operands, transB=1)


@lowering
def conv2d(
    w: Builder, *operands: str, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> str:
    return w("Conv", *operands, strides=stride, pads=padding * 2, dilations=dilation, group=groups)


@lowering
def max_pool2d(w: Builder, x: str, *, kernel: Pair, stride: Pair, padding: Pair) -> str:
    return w("MaxPool", x, kernel_shape=kernel, strides=stride, pads=padding * 2)


@lowering
def avg_pool2d(w: Builder, x: str, *, kernel: Pair, stride: Pair, padding: Pair) -> str:
    window = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
    return w("AveragePool", x, count_include_pad=1, **window)


@lowering
def resize(w: Builder, x: str, *, size: Pair, mode: Interpolation) -> str:
    leading = w("Slice", w("Shape", x), w.integers(0), w.integers(2))
    sizes = w("Concat", leading, w.integers(*size), axis=0)
    # The region and the scales can be left out only from opset 13 on.
    unused = "" if w.opset >= 13 else w.constant([], "float32")
    if mode == "bilinear":
        return w("Resize", x, unused, unused, sizes, mode="linear")
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return w("Resize", x, unused, unused, sizes, mode="nearest", **settings)


@lowering
def batch_norm(w: Builder, *operands: str, eps: float) -> str:
    return w("BatchNormalization", *operands, epsilon=eps)


@lowering
def layer_norm(w: Builder, x: str, weight: str, bias: str, *, eps: float) -> str:
    if w.opset >= 17:
        return w("LayerNormalization", x, weight, bias, epsilon=eps)
    # Runtimes recognise this very sequence, and fuse it again.
    centred = w("Sub", x, w.reduce("ReduceMean", x, (-1,), True))
    variance = w.reduce("ReduceMean", w("Pow", centred, w.like_input(2)), (-1,), True)
    normalised = w("Div", centred, w("Sqrt", w("Add", variance, w.like_input(eps))))
    return w("Add", w("Mul", normalised, weight), bias)
