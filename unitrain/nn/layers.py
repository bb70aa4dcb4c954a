"""Layers with weights. Names, shapes and first values are PyTorch's, so its weights load."""

import math
from collections.abc import Sequence

from unitrain import ops
from unitrain.nn import init
from unitrain.nn.module import Module
from unitrain.ops.interpreter import shape_error
from unitrain.ops.spatial import Size, pair
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Initializer, Parameter


def _require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if int(size) != size or size < 1:
            raise shape_error(f"{name} is {size!r}.", "Give a whole number of at least 1.")


class Linear(Module):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        weight_init: Initializer | None = None,
    ) -> None:
        _require_positive(in_features=in_features, out_features=out_features)
        default = init.uniform(in_features**-0.5)
        self.weight = Parameter((out_features, in_features), weight_init or default)
        self.bias = Parameter((out_features,), default) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class Conv2d(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        weight_init: Initializer | None = None,
    ) -> None:
        _require_positive(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise shape_error(
                f"{in_channels} and {out_channels} channels do not split into {groups} groups.",
                "Make in_channels and out_channels multiples of groups.",
            )
        shape = (out_channels, in_channels // groups, *pair(kernel_size, "kernel_size"))
        default = init.uniform(math.prod(shape[1:]) ** -0.5)
        self.weight = Parameter(shape, weight_init or default)
        self.bias = Parameter((out_channels,), default) if bias else None
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return ops.conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class BatchNorm(Module):
    """Normalises the channels of (batch, channels, ...); see `ops.batch_norm`.

    When neither its weight nor its bias is trainable, its statistics stay as they are too.
    """

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        _require_positive(num_features=num_features)
        self.weight = Parameter((num_features,), init.ones)
        self.bias = Parameter((num_features,), init.zeros)
        self.running_mean = Buffer((num_features,), init.zeros)
        self.running_var = Buffer((num_features,), init.ones)
        self.eps = eps
        self.momentum = momentum

    def forward(self, x: Tensor) -> Tensor:
        training = self.training and (self.weight.trainable or self.bias.trainable)
        statistics = self.running_mean, self.running_var
        return ops.batch_norm(
            x, *statistics, self.weight, self.bias, training, self.momentum, self.eps
        )


BatchNorm1d = BatchNorm2d = BatchNorm


class LayerNorm(Module):
    def __init__(self, normalized_shape: int | Sequence[int], eps: float = 1e-5) -> None:
        self.weight = Parameter(normalized_shape, init.ones)
        self.bias = Parameter(normalized_shape, init.zeros)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.weight, self.bias, self.eps)
