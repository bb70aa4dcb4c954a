"""Layers with weights. Names, shapes and initial values are PyTorch's, so its weights load."""

from collections.abc import Sequence
from numbers import Real

from unitrain import ops
from unitrain.nn import init
from unitrain.nn.module import Module
from unitrain.ops.composed_norms import FLOAT32_EPS
from unitrain.ops.interpreter import shape_error
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Initializer, Parameter


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Real) or size % 1 or size < 1:
            raise shape_error(f"{name} is {size!r}.", "Give a whole number of at least 1.")


class Linear(Module):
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

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class BatchNorm(Module):
    """Normalises the channels of (batch, channels, ...); see `ops.batch_norm`.

    When neither its weight nor its bias is trainable, its statistics stay as they are too.
    """

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        require_positive(num_features=num_features)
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


class RMSNorm(Module):
    def __init__(self, normalized_shape: int | Sequence[int], eps: float = FLOAT32_EPS) -> None:
        self.weight = Parameter(normalized_shape, init.ones)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.weight, self.eps)


class GroupNorm(Module):
    """With a group for each channel, it is instance normalisation."""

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
