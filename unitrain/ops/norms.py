"""Normalisation."""

import math

from unitrain.ops.interpreter import model_error, shape_error
from unitrain.ops.primitive import optional, primitive, require_float
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer


@primitive("batch_norm")
def _batch_norm(x: Spec, *per_channel: Spec, eps: float) -> Spec:
    """The operands are `x` with four axes, the weight, the bias, the mean and the variance."""
    require_float("batch_norm", x, *per_channel)
    return x


@primitive("batch_norm_train", writes=(3, 4))
def _batch_norm_train(x: Spec, *per_channel: Spec, eps: float, momentum: float) -> Spec:
    require_float("batch_norm", x, *per_channel)
    return x


@optional("batch_norm_moments")
def batch_norm_moments(x: Spec, weight: Spec, bias: Spec, *, eps: float) -> tuple[Spec, ...]:
    """`batch_norm_train` without state. It also returns the mean and 1 / sqrt(variance + eps)."""
    return x, weight, weight


@primitive("layer_norm")
def _layer_norm(x: Spec, weight: Spec, bias: Spec, *, eps: float) -> Spec:
    """Over the last axis."""
    require_float("layer_norm", x, weight, bias)
    return x


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of `x`, which has shape (batch, channels, ...).

    In training it uses the batch's own mean and biased variance, and moves the running ones
    a share `momentum` of the way to that mean and to the unbiased variance.
    """
    per_channel = (weight, bias, running_mean, running_var)
    for operand in per_channel:
        if x.ndim < 2 or operand.shape != x.shape[1:2]:
            raise shape_error(
                f"batch_norm got an input of shape {x.shape} and statistics of {operand.shape}.",
                "The input's second size must equal num_features.",
            )
    images = x if x.ndim == 4 else x.reshape(*x.shape[:2], math.prod(x.shape[2:]), 1)
    if not training:
        return _batch_norm(images, *per_channel, eps=float(eps)).reshape(x.shape)
    if x.size == x.shape[1]:
        raise shape_error(
            f"batch_norm cannot train on shape {x.shape}, one value for each channel.",
            "Use a larger batch or larger images.",
        )
    if not (isinstance(running_mean, Buffer) and isinstance(running_var, Buffer)):
        raise model_error("batch_norm cannot update its statistics.", "Keep them in nn.Buffers.")
    result = _batch_norm_train(images, *per_channel, eps=float(eps), momentum=float(momentum))
    return result.reshape(x.shape)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Normalise over the last axes of `x`, as many as `weight` has, then scale and shift.

    PyTorch's `layer_norm(x, normalized_shape, weight, bias, eps)` works too.
    """
    if not weight.ndim or not x.shape[-weight.ndim :] == weight.shape == bias.shape:
        raise shape_error(
            f"layer_norm got an input of shape {x.shape} and a weight of shape {weight.shape}.",
            "The input's last sizes, the weight's and the bias's must all be normalized_shape.",
        )
    rows = x.reshape(-1, weight.size)
    return _layer_norm(rows, weight.flatten(), bias.flatten(), eps=float(eps)).reshape(x.shape)
