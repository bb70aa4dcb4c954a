"""Giving tensors a backward pass of our own, in eager mode."""

import functools
from collections.abc import Sequence
from typing import Any

import mindspore as ms
from mindspore import ops

from unitrain.backend.interface import Backward, gradients_by_position
from unitrain.errors import BackendError
from unitrain.ops.interpreter import Handle


@functools.cache
def _attached() -> Any:
    """`_Function` is MindSpore's form of torch.autograd.Function. Not every release exports it."""
    if not hasattr(ms.common, "_Function"):
        raise BackendError(
            f"In eager mode, MindSpore {ms.__version__} can neither recompute nor multiply with "
            "bfloat16 weights.",
            "Use mode=graph, or MindSpore 2.7.2 or later.",
        )

    class Attached(ms.common._Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, outputs: list[Handle], backward: Backward, *xs: Handle) -> Any:
            context.own_backward = backward
            return tuple(map(ops.stop_gradient, outputs))

        @staticmethod
        def backward(context: Any, *cotangents: Handle) -> Any:
            needed = context.needs_input_grad[2:]
            return None, None, *gradients_by_position(context.own_backward, cotangents, needed)

    return Attached


def attach_gradient(
    outputs: Sequence[Handle], inputs: Sequence[Handle], backward: Backward
) -> Sequence[Handle]:
    results = _attached().apply(list(map(ops.stop_gradient, outputs)), backward, *inputs)
    return results if isinstance(results, tuple) else [results]
