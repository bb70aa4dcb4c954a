"""Writing ONNX straight from the graph, with no framework involved."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unitrain.backend import Lowerings
from unitrain.graph.ir import Graph
from unitrain.ops.interpreter import Call
from unitrain.ops.spatial import Interpolation, Pair
from unitrain.ops.spec import DType, Shape, Spec, is_symbolic

# The first opset with LayerNormalization, and the IR version that goes with it.
OPSET, _IR_VERSION = 17, 8

lowering = Lowerings("ONNX")


class _Writer:
    call: Call
    scope = ""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._numbers = itertools.count()

    def __call__(self, op: str, *inputs: str, **attrs: Any) -> str:
        name = f"/{self.scope}/{op}_{next(self._numbers)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attrs))
        return name

    def constant(self, value: Any, dtype: str | None = None, name: str = "") -> str:
        name = name or f"/constant_{next(self._numbers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, "int64")

    def like_input(self, value: float) -> str:
        return self.constant(value, self.call.inputs[0].dtype)


def to_onnx(
    graph: Graph, weights: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> onnx.ModelProto:
    w = _Writer()
    names = {value: name for name, value in graph.inputs.items()}
    names |= {value: w.constant(weights[name], name=name) for name, value in graph.state.items()}
    names |= {value: w.constant(array) for value, array in graph.constants.items()}
    for node in graph.nodes:
        w.call, w.scope = node.call, node.module
        results = lowering.lower(w, w.call, [names[value] for value in node.inputs])
        names.update(zip(node.outputs, results, strict=True))
    w.nodes += [helper.make_node("Identity", [names[v]], [n]) for n, v in graph.outputs.items()]
    inputs, outputs = (
        [_describe(name, value.spec) for name, value in side.items()]
        for side in (graph.inputs, graph.outputs)
    )
    model = helper.make_model(
        helper.make_graph(w.nodes, "model", inputs, outputs, w.initializers),
        producer_name="unitrain",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    helper.set_model_props(model, dict(metadata or {}))
    onnx.checker.check_model(model, full_check=True)
    return model


def _element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _describe(name: str, spec: Spec) -> onnx.ValueInfoProto:
    shape = [repr(size) if is_symbolic(size) else size for size in spec.shape]
    return helper.make_tensor_value_info(name, _element_type(spec.dtype), shape)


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
    "maximum": "Max",
    "minimum": "Min",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "where": "Where",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "hardswish": "HardSwish",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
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
def cast(w: _Writer, x: str, *, dtype: DType) -> str:
    return w("Cast", x, to=_element_type(dtype))


@lowering
def ones_like(w: _Writer, x: str) -> str:
    return w("Expand", w.like_input(1), w("Shape", x))


@lowering
def floor_divide(w: _Writer, a: str, b: str) -> str:
    # Div cuts towards zero, but Mod takes the divisor's sign.
    return w("Div", w("Sub", a, w("Mod", a, b)), b)


@lowering
def all_finite(w: _Writer, *xs: str) -> str:
    # x - x is 0 where x is finite and NaN elsewhere.
    totals = [w("ReduceSum", w("Sub", x, x), keepdims=0) for x in xs]
    return w("Not", w("IsNaN", w("Sum", *totals)))


@lowering
def relu6(w: _Writer, x: str) -> str:
    return w("Clip", x, w.like_input(0), w.like_input(6))


@lowering
def leaky_relu(w: _Writer, x: str, *, slope: float) -> str:
    return w("LeakyRelu", x, alpha=slope)


@lowering
def hardsigmoid(w: _Writer, x: str) -> str:
    return w("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@lowering
def silu(w: _Writer, x: str) -> str:
    return w("Mul", x, w("Sigmoid", x))


@lowering
def gelu(w: _Writer, x: str) -> str:
    share = w("Add", w("Erf", w("Div", x, w.like_input(math.sqrt(2)))), w.like_input(1))
    return w("Mul", w("Mul", x, share), w.like_input(0.5))


@lowering
def reshape(w: _Writer, x: str, *, shape: Shape) -> str:
    return w("Reshape", x, w.integers(*shape))


@lowering
def permute(w: _Writer, x: str, *, axes: tuple[int, ...]) -> str:
    return w("Transpose", x, perm=axes)


@lowering
def broadcast_to(w: _Writer, x: str, *, shape: Shape) -> str:
    return w("Expand", x, w.integers(*(max(size, 1) for size in shape)))


@lowering
def slice_(w: _Writer, x: str, *, axis: int, start: int, stop: int, step: int) -> str:
    return w("Slice", x, *map(w.integers, (start, stop, axis, step)))


@lowering
def sum_(w: _Writer, x: str, *, axes: tuple[int, ...], keepdims: bool) -> str:
    return w("ReduceSum", x, w.integers(*axes), keepdims=int(keepdims))


@lowering
def mean(w: _Writer, x: str, *, axes: tuple[int, ...], keepdims: bool) -> str:
    return w("ReduceMean", x, axes=axes, keepdims=int(keepdims))


@lowering
def max_(w: _Writer, x: str, *, axes: tuple[int, ...], keepdims: bool) -> str:
    return w("ReduceMax", x, axes=axes, keepdims=int(keepdims))


@lowering
def argmax(w: _Writer, x: str, *, axis: int) -> str:
    return w("ArgMax", x, axis=axis, keepdims=0)


@lowering
def linear(w: _Writer, *operands: str) -> str:
    return w("Gemm", *operands, transB=1)


@lowering
def conv2d(
    w: _Writer, *operands: str, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> str:
    return w("Conv", *operands, strides=stride, pads=padding * 2, dilations=dilation, group=groups)


@lowering
def max_pool2d(w: _Writer, x: str, *, kernel: Pair, stride: Pair, padding: Pair) -> str:
    return w("MaxPool", x, kernel_shape=kernel, strides=stride, pads=padding * 2)


@lowering
def avg_pool2d(w: _Writer, x: str, *, kernel: Pair, stride: Pair, padding: Pair) -> str:
    window = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
    return w("AveragePool", x, count_include_pad=1, **window)


@lowering
def resize(w: _Writer, x: str, *, size: Pair, mode: Interpolation) -> str:
    sizes = w("Concat", w("Shape", x, end=2), w.integers(*size), axis=0)
    if mode == "bilinear":
        return w("Resize", x, "", "", sizes, mode="linear")
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return w("Resize", x, "", "", sizes, mode="nearest", **settings)


@lowering
def batch_norm(w: _Writer, *operands: str, eps: float) -> str:
    return w("BatchNormalization", *operands, epsilon=eps)


@lowering
def layer_norm(w: _Writer, *operands: str, eps: float) -> str:
    return w("LayerNormalization", *operands, epsilon=eps)
