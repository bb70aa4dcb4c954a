"""What a lowering adds ONNX nodes through."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unitrain.ops.interpreter import Call
from unitrain.ops.spec import DType

# The opset in which each reduction's axes turned from an attribute into an input.
_AXES_AS_INPUT = {"ReduceSum": 13, "ReduceMean": 18, "ReduceMax": 18}


class Builder:
    call: Call
    scope = ""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._numbers = itertools.count()

    def __call__(self, op: str, *inputs: str, **attrs: Any) -> str:
        return self.several(op, 1, *inputs, **attrs)[0]

    def several(self, op: str, count: int, *inputs: str, **attrs: Any) -> list[str]:
        """Add a node with `count` results."""
        name = f"/{self.scope}/{op}_{next(self._numbers)}"
        results = [name, *(f"{name}:{number}" for number in range(1, count))]
        self.nodes.append(helper.make_node(op, inputs, results, name, **attrs))
        return results

    def inner(self) -> "Builder":
        """Return a builder for a loop's body, which may read all that this one has."""
        body = copy.copy(self)
        body.nodes = []
        return body

    def as_body(self, inputs: Sequence[str], outputs: Sequence[str], rank: int) -> onnx.GraphProto:
        """ONNX Runtime needs the `rank` of these floats, and cannot infer it in every opset."""
        float32, shape = onnx.TensorProto.FLOAT, [None] * rank
        ends = (
            [helper.make_tensor_value_info(name, float32, shape) for name in names]
            for names in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, f"{outputs[0]}/body", next(ends), next(ends))

    def with_axes(self, op: str, x: str, *axes: int) -> str:
        """Add a Squeeze or an Unsqueeze, whose axes are an input from opset 13 on."""
        return self(op, x, self.integers(*axes)) if self.opset >= 13 else self(op, x, axes=axes)

    def constant(self, value: Any, dtype: str | None = None, name: str = "") -> str:
        name = name or f"/constant_{next(self._numbers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, "int64")

    def like_input(self, value: float) -> str:
        return self.constant(value, self.call.inputs[0].dtype)

    def reduce(self, op: str, x: str, axes: Sequence[int], keepdims: bool) -> str:
        if self.opset >= _AXES_AS_INPUT[op]:
            return self(op, x, self.integers(*axes), keepdims=int(keepdims))
        return self(op, x, axes=axes, keepdims=int(keepdims))


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
