"""The norms that need no primitive of their own."""

import numpy as np

from unitrain.ops.elementwise import sqrt, where
from unitrain.ops.interpreter import shape_error
from unitrain.ops.norms import layer_norm
from unitrain.ops.primitive import composite
from unitrain.ops.shapes import ones, zeros
from unitrain.ops.tensors import Tensor

FLOAT32_EPS = float(np.finfo(np.float32).eps)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample of (batch, channels, ...) within groups of its channels."""
    given = [operand.shape for operand in (weight, bias) if operand is not None]
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups or set(given) - {x.shape[1:2]}:
        raise shape_error(
            f"group_norm got an input of shape {x.shape}, {num_groups} groups and weights {given}.",
            "The input's second size must equal num_channels, and be a multiple of num_groups.",
        )
    rows = x.reshape(x.shape[0] * num_groups, -1)
    y = layer_norm(rows, ones(rows.shape[1:]), zeros(rows.shape[1:]), eps).reshape(x.shape)
    per_channel = (-1, *[1] * (x.ndim - 2))
    y = y if weight is None else y * weight.reshape(per_channel)
    return y if bias is None else y + bias.reshape(per_channel)


def instance_norm(
    x: Tensor, *, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each channel of each sample of (batch, channels, ...)."""
    if x.ndim < 3:
        raise shape_error(
            f"instance_norm got an input of shape {x.shape}.", "It takes three axes or more."
        )
    return group_norm(x, x.shape[1], weight, bias, eps)


@composite("rms_norm", lambda x, weight, *, eps: x)
def _rms_norm(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    return x / sqrt((x**2).mean(range(-weight.ndim, 0), keepdims=True) + eps) * weight


def rms_norm(x: Tensor, weight: Tensor, eps: float = FLOAT32_EPS) -> Tensor:
    """Divide by the root mean square over the last axes of `x`, as many as `weight` has.

    The result is scaled by `weight`. PyTorch's `rms_norm(x, normalized_shape, weight, eps)` works
    too.
    """
    if not weight.ndim or x.shape[-weight.ndim :] != weight.shape:
        raise shape_error(
            f"rms_norm got an input of shape {x.shape} and a weight of shape {weight.shape}.",
            "The input's last sizes must be normalized_shape.",
        )
    return _rms_norm(x.astype("float32"), weight, eps=float(eps))


def normalize(x: Tensor, axis: int = 1, eps: float = 1e-12) -> Tensor:
    """Scale to a Euclidean length of 1 along `axis`. A length below `eps` counts as `eps`.

    The second argument is the axis, where PyTorch has `p`. For another norm, give `p=` and `dim=`.
    """
    square = (x**2).sum(axis, keepdims=True)
    return x / sqrt(where(square < eps**2, eps**2, square))
