"""Layers with weights. Names, shapes and initial values are PyTorch's, so its weights load."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.nn import init
from unitrain.nn.module import Module
from unitrain.ops.composed_norms import FLOAT32_EPS
from unitrain.ops.interpreter import model_error, shape_error
from unitrain.ops.spec import Shape
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Initializer, Parameter


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Real) or size % 1 or size < 1:
            raise shape_error(f"{name} is {size!r}.", "Give a whole number of at least 1.")


class Adaptable(Module):
    """A layer that `add_lora` can adapt, if it is linear."""

    weight: Parameter
    has_lora = False

    @property
    def is_linear(self) -> bool:
        """Whether it computes a plain linear map, to which an adapter can be added."""
        return True

    @property
    def is_transposed(self) -> bool:
        """Whether its weight is (in, out), as in GPT-2."""
        return False

    def with_adapter(self, x: Tensor, y: Tensor) -> Tensor:
        """Add the adapter's result for the input `x` to the layer's own, `y`."""
        if not self.has_lora:
            return y
        members = self.__members__()
        change: Tensor = members["lora_B"](members["lora_A"](x))
        return y + change


class Linear(Adaptable):
    """Maps the last axis from `in_features` to `out_features`: `x @ weight.T + bias`.

    The weight has shape (out, in). `weight_init` replaces PyTorch's initial values, which are
    uniform within 1 / sqrt(in_features).
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        weight_init: Initializer | None = None,
    ) -> None:
        require_positive(in_features=in_features, out_features=out_features)
        default = init.uniform(in_features**-0.5)
        self.weight = Parameter((out_features, in_features), weight_init or default)
        self.bias = Parameter((out_features,), default) if bias else None
        self.in_features, self.out_features = in_features, out_features

    def forward(self, x: Tensor) -> Tensor:
        return self.with_adapter(x, ops.linear(x, self.weight, self.bias))

    @property
    def is_linear(self) -> bool:
        # Another forward may not call the adapter.
        return type(self).forward is Linear.forward


class BatchNorm(Module):
    """Normalises the channels of (batch, channels, ...); see `ops.batch_norm`.

    When neither its weight nor its bias is trainable, its statistics stay as they are too.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        require_positive(num_features=num_features)
        if momentum is None or not track_running_stats:
            raise model_error(
                "BatchNorm always keeps moving averages of its statistics.",
                "Give a momentum and leave track_running_stats out, or use GroupNorm.",
            )
        self.weight: Parameter | Any = Parameter((num_features,), init.ones) if affine else None
        self.bias: Parameter | Any = Parameter((num_features,), init.zeros) if affine else None
        self.num_features = num_features
        self.running_mean = Buffer((num_features,), init.zeros)
        self.running_var = Buffer((num_features,), init.ones)
        self.eps = eps
        self.momentum = momentum

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, statistics = self.weight, self.bias, (self.running_mean, self.running_var)
        training = self.training and (weight is None or weight.trainable or bias.trainable)
        if weight is None:
            weight, bias = ops.ones(self.num_features), ops.zeros(self.num_features)
        return ops.batch_norm(x, *statistics, weight, bias, training, self.momentum, self.eps)


BatchNorm1d = BatchNorm2d = BatchNorm3d = BatchNorm


class LayerNorm(Module):
    """Normalises over the last axes, whose sizes are `normalized_shape`, then scales and shifts."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        shape = self.normalized_shape = _as_shape(normalized_shape)
        self.weight: Parameter | Any = Parameter(shape, init.ones) if elementwise_affine else None
        self.bias: Parameter | Any = (
            Parameter(shape, init.zeros) if elementwise_affine and bias else None
        )
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides by the root mean square over the last axes, `normalized_shape`, then scales."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = FLOAT32_EPS,
        elementwise_affine: bool = True,
    ) -> None:
        shape = self.normalized_shape = _as_shape(normalized_shape)
        self.weight: Parameter | Any = Parameter(shape, init.ones) if elementwise_affine else None
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.normalized_shape, self.weight, self.eps)


def _as_shape(sizes: int | Sequence[int]) -> Shape:
    return tuple(np.atleast_1d(sizes).astype(int).tolist())


class GroupNorm(Module):
    """Normalises each sample of (batch, channels, ...) within groups of its channels."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        require_positive(num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise shape_error(
                f"{num_channels} channels do not split into {num_groups} groups.",
                "Make num_channels a multiple of num_groups.",
            )
        self.weight = Parameter((num_channels,), init.ones) if affine else None
        self.bias = Parameter((num_channels,), init.zeros) if affine else None
        self.num_groups = num_groups
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class InstanceNorm(Module):
    """Normalises each channel of each sample of (batch, channels, ...)."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        """`momentum` is for running statistics, which this layer does not keep."""
        require_positive(num_features=num_features)
        if track_running_stats:
            raise model_error(
                "InstanceNorm keeps no running statistics.", "Leave track_running_stats out."
            )
        self.weight = Parameter((num_features,), init.ones) if affine else None
        self.bias = Parameter((num_features,), init.zeros) if affine else None
        self.num_features, self.eps = num_features, eps

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:2] != (self.num_features,):
            raise shape_error(
                f"InstanceNorm got an input of shape {x.shape}.",
                f"It takes (batch, {self.num_features}, ...).",
            )
        return ops.instance_norm(x, weight=self.weight, bias=self.bias, eps=self.eps)


InstanceNorm1d = InstanceNorm2d = InstanceNorm3d = InstanceNorm


class PReLU(Module):
    """A leaky ReLU whose slope is trained: one for all, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        require_positive(num_parameters=num_parameters)
        self.weight = Parameter(np.full(num_parameters, init))

    def forward(self, x: Tensor) -> Tensor:
        return ops.where(x > 0, x, x * self.weight.reshape(-1, *[1] * (x.ndim - 2)))
