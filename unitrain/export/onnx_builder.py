"""What a lowering adds ONNX nodes through."""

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

    def reduce(self, op: str, x: str, axes: Sequence[int], keepdims: bool) -> str:
        if self.opset >= _AXES_AS_INPUT[op]:
            return self(op, x, self.integers(*axes), keepdims=int(keepdims))
        return self(op, x, axes=axes, keepdims=int(keepdims))


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
