"""Differentiation through autograd, whatever grad mode the caller's own PyTorch code is in."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from unitrain.backend.interface import Backward, gradients_by_position
from unitrain.ops.interpreter import Handle


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Inside the caller's `no_grad` or `inference_mode`, every gradient would silently be zero."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextlib.contextmanager
def not_recording() -> Iterator[None]:
    """What is computed here can still be a constant of a later gradient."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def watched(x: Handle) -> Handle:
    """Return a placeholder for `x` that autograd follows."""
    return x.detach().requires_grad_()


def gradients(loss: Handle, placeholders: Sequence[Handle]) -> Sequence[Handle]:
    found: Sequence[Handle] = [None] * len(placeholders)
    if loss.requires_grad:
        found = torch.autograd.grad(loss, placeholders, allow_unused=True)
    return [
        torch.zeros_like(x) if g is None else g for x, g in zip(placeholders, found, strict=True)
    ]


class _Attached(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, outputs: list[Handle], backward: Backward, *inputs: Handle) -> Any:
        context.own_backward = backward
        return tuple(y.detach() for y in outputs)

    @staticmethod
    def backward(context: Any, *cotangents: Handle) -> Any:
        needed = context.needs_input_grad[2:]
        return None, None, *gradients_by_position(context.own_backward, cotangents, needed)


def attach_gradient(
    outputs: Sequence[Handle], inputs: Sequence[Handle], backward: Backward
) -> Sequence[Handle]:
    results: Sequence[Handle] = _Attached.apply(list(outputs), backward, *inputs)
    return results
