"""Giving tensors a backward pass of our own, in eager mode."""

from collections.abc import Sequence
from typing import Any

import paddle

from unitrain.backend.interface import Backward
from unitrain.ops.interpreter import Handle


def attach_gradient(
    outputs: Sequence[Handle], inputs: Sequence[Handle], backward: Backward
) -> Sequence[Handle]:
    detached = [y.detach() for y in outputs]
    if not (wanted := [position for position, x in enumerate(inputs) if not x.stop_gradient]):
        return detached
    # A PyLayer takes the tensors among its arguments for inputs, also those in a list.
    results = _Attached.apply(
        lambda: detached, lambda dys: backward(dys, wanted), *(inputs[n] for n in wanted)
    )
    return results if isinstance(results, tuple | list) else [results]


class _Attached(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, outputs: Any, backward: Any, *inputs: Handle) -> Any:
        results = tuple(outputs())
        context.own_backward, context.specs = backward, [(y.shape, y.dtype) for y in results]
        # Under paddle.grad, Paddle 3.2 crashes as it makes the zeros for an unused result.
        context.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(context: Any, *cotangents: Handle) -> Any:
        pairs = zip(cotangents, context.specs, strict=True)
        return tuple(context.own_backward([paddle.zeros(*s) if g is None else g for g, s in pairs]))
