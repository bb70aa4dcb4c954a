"""Normalisation layers."""

import math
from collections.abc import Sequence

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten
from unitrain.ops.composed_norms import FLOAT32_EPS
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer


def _affine(shape: Sequence[int], weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    return [
        ops.ones(shape) if weight is None else weight,
        ops.zeros(shape) if bias is None else bias,
    ]


@aten("layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float, _: bool
) -> Tensor:
    weight, bias = _affine(shape, weight, bias)
    return ops.layer_norm(x, weight, bias, eps)


@aten("rms_norm")
def rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> Tensor:
    weight = ops.ones(shape) if weight is None else weight
    return ops.rms_norm(x, weight, FLOAT32_EPS if eps is None else eps)


@aten("group_norm")
def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, _: bool
) -> Tensor:
    return ops.group_norm(x, groups, weight, bias, eps)


@aten("_native_batch_norm_legit_no_training")
def batch_norm_in_evaluation(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> Tensor:
    weight, bias = _affine(mean.shape, weight, bias)
    return ops.batch_norm(x, mean, variance, weight, bias, False, momentum, eps)


@aten("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, _: float, eps: float
) -> Tensor:
    axes, per_channel = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    weight, bias = (y.reshape(per_channel) for y in _affine(x.shape[1:2], weight, bias))
    return (x - x.mean(axes, True)) / ops.sqrt(ops.var(x, axes, True) + eps) * weight + bias


@aten("_native_batch_norm_legit_functional")
def batch_norm_in_training(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor | None]:
    """The last two results are the new running statistics."""
    weight, bias = _affine(mean.shape, weight, bias)
    if not training or (isinstance(mean, Buffer) and isinstance(variance, Buffer)):
        # As in a native model, the kernel changes the buffers in place.
        y = ops.batch_norm(x, mean, variance, weight, bias, training, momentum, eps)
        return [y, None, None, mean, variance]
    axes = [0, *range(2, x.ndim)]
    count = math.prod(x.shape[axis] for axis in axes)
    mean = mean + momentum * (x.mean(axes) - mean)
    variance = variance + momentum * (ops.var(x, axes) * (count / (count - 1)) - variance)
    y = batch_norm_without_statistics(x, weight, bias, training, momentum, eps)
    return [y, None, None, mean, variance]
