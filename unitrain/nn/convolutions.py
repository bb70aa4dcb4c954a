"""Convolutions. Names, shapes and initial values are PyTorch's, so its weights load."""

import math

from unitrain import ops
from unitrain.nn import init
from unitrain.nn.layers import require_positive
from unitrain.nn.module import Module
from unitrain.ops.interpreter import shape_error
from unitrain.ops.spatial import Size, pair
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Initializer, Parameter


class _Convolution(Module):
    def _create(
        self,
        in_channels: int,
        out_channels: int,
        kernel: tuple[int, ...],
        groups: int,
        bias: bool,
        weight_init: Initializer | None,
        transposed: bool = False,
    ) -> None:
        require_positive(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise shape_error(
                f"{in_channels} and {out_channels} channels do not split into {groups} groups.",
                "Make in_channels and out_channels multiples of groups.",
            )
        whole, grouped = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        shape = (whole, grouped // groups, *kernel)
        default = init.uniform(math.prod(shape[1:]) ** -0.5)
        self.weight = Parameter(shape, weight_init or default)
        self.bias = Parameter((out_channels,), default) if bias else None
        self.groups = groups


class Conv1d(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        weight_init: Initializer | None = None,
    ) -> None:
        require_positive(kernel_size=kernel_size)
        self._create(in_channels, out_channels, (kernel_size,), groups, bias, weight_init)
        self.stride, self.padding, self.dilation = stride, padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.dilation, self.groups
        return ops.conv1d(x, self.weight, self.bias, *settings)


class Conv2d(_Convolution):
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
        kernel = pair(kernel_size, "kernel_size")
        self._create(in_channels, out_channels, kernel, groups, bias, weight_init)
        self.stride, self.padding, self.dilation = stride, padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.dilation, self.groups
        return ops.conv2d(x, self.weight, self.bias, *settings)


class ConvTranspose1d(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        output_padding: int = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: int = 1,
        weight_init: Initializer | None = None,
    ) -> None:
        require_positive(kernel_size=kernel_size)
        kernel = (kernel_size,)
        self._create(in_channels, out_channels, kernel, groups, bias, weight_init, transposed=True)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding

    def forward(self, x: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return ops.conv_transpose1d(x, self.weight, self.bias, *settings)


class ConvTranspose2d(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        weight_init: Initializer | None = None,
    ) -> None:
        kernel = pair(kernel_size, "kernel_size")
        self._create(in_channels, out_channels, kernel, groups, bias, weight_init, transposed=True)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding

    def forward(self, x: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return ops.conv_transpose2d(x, self.weight, self.bias, *settings)
