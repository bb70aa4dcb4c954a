"""An op as a user defines it: softplus(a - b)."""

import numpy as np

from unitrain import nn
from unitrain.interop import custom_op


def define(name="tests.gap", targets=("mindspore", "paddle", "numpy", "onnx")):
    op = custom_op(name)(lambda a, b, *, beta: a)

    def mindspore(emit, a, b, *, beta):
        from mindspore import ops

        powers = emit(ops.exp, emit(ops.mul, emit(ops.sub, a, b), beta))
        return emit(ops.div, emit(ops.log1p, powers), beta)

    def paddle(a, b, *, beta):
        import paddle

        return paddle.nn.functional.softplus(a - b, beta)

    def numpy(a, b, *, beta):
        return np.logaddexp(0, (a - b) * beta) / beta

    def onnx(emit, a, b, *, beta):
        scale = emit.constant(beta, "float32")
        return emit("Div", emit("Softplus", emit("Mul", emit("Sub", a, b), scale)), scale)

    for function in (mindspore, paddle, numpy, onnx):
        if function.__name__ in targets:
            op.lowering(function.__name__)(function)
    return op


class GapNet(nn.Module):
    def __init__(self, gap=None, num_classes=3):
        self.gap = gap or define()
        self.first, self.second = (nn.Conv2d(1, 16, 3, padding=1) for _ in range(2))
        self.head = nn.Linear(16, num_classes)

    def forward(self, x):
        return self.head(self.gap(self.first(x), self.second(x), beta=2.0).mean((2, 3)))
