"""Synchronised BatchNorm, as a pass that takes the statistics over all processes."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.ops.interpreter import current
from unitrain.ops.primitive import Primitive
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable


def _batch_norm(
    rank: int, world: int, x: Tensor, *per_channel: Tensor, eps: float, momentum: float
) -> Tensor:
    weight, bias, *running = per_channel
    own_mean = x.mean((0, 2, 3), keepdims=True)
    centred = x - own_mean
    own = ops.stack([own_mean.flatten(), (centred * centred).mean((0, 2, 3))])
    # Each rank fills its own row. Summing squares instead would cancel where the mean is large.
    rows = ops.all_reduce(own * np.eye(world, dtype=np.float32)[rank].reshape(-1, 1, 1))
    mean = rows[:, 0].mean(0)
    offsets = rows[:, 0] - mean
    variance = (rows[:, 1] + offsets * offsets).mean(0)
    count = world * x.size // x.shape[1]
    for buffer, value in zip(running, (mean, variance * (count / (count - 1))), strict=True):
        assert isinstance(buffer, Variable)
        buffer.assign(buffer * (1 - momentum) + value.detach() * momentum)
    scale = weight / ops.sqrt(variance + eps)
    shift = bias + (own[0] - mean) * scale
    return centred * scale.reshape(1, -1, 1, 1) + shift.reshape(1, -1, 1, 1)


def _rewrite(
    rank: int, world: int, op: Primitive, operands: Sequence[Tensor], attrs: Mapping[str, Any]
) -> list[Tensor]:
    if op.name == "batch_norm_train":
        return [_batch_norm(rank, world, *operands, **attrs)]
    return op.run(*operands, **attrs)


def synchronised_norms(rank: int, world: int) -> AbstractContextManager[None]:
    """Inside a compiled function that all ranks run on equally many rows."""
    return current().rewriting(partial(_rewrite, rank, world))
