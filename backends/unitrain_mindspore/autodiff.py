"""Giving tensors a backward pass of our own, in eager mode."""

from collections.abc import Sequence
from typing import Any

from mindspore import ops
from mindspore.common import _Function

from unitrain.backend.interface import Backward, gradients_by_position
from unitrain.ops.interpreter import Handle


class _Attached(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, outputs: list[Handle], backward: Backward, *inputs: Handle) -> Any:
        context.own_backward = backward
        return tuple(map(ops.stop_gradient, outputs))

    @staticmethod
    def backward(context: Any, *cotangents: Handle) -> Any:
        needed = context.needs_input_grad[2:]
        return None, None, *gradients_by_position(context.own_backward, cotangents, needed)


def attach_gradient(
    outputs: Sequence[Handle], inputs: Sequence[Handle], backward: Backward
) -> Sequence[Handle]:
    results = _Attached.apply(list(map(ops.stop_gradient, outputs)), backward, *inputs)
    return results if isinstance(results, tuple) else [results]
