"""Convolutions. Names, shapes and initial values are PyTorch's, so its weights load."""

import math
from collections.abc import Callable
from typing import ClassVar, Literal

from unitrain import ops
from unitrain.nn import init
from unitrain.nn.layers import require_positive
from unitrain.nn.module import Module
from unitrain.ops.interpreter import shape_error
from unitrain.ops.spatial import Size, border_widths, pair, per_axis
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
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.groups = kernel, groups


class _Plain(_Convolution):
    axes: ClassVar[int]
    function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        weight_init: Initializer | None = None,
        *,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
    ) -> None:
        """`padding` is in pixels, or "same" or "valid"."""
        kernel = per_axis(kernel_size, self.axes, "kernel_size")
        self._create(in_channels, out_channels, kernel, groups, bias, weight_init)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.padding_mode = padding_mode

    def forward(self, x: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            widths = border_widths(self.weight.shape[2:], padding, self.stride, self.dilation)
            x, padding = ops.pad(x, widths, mode=self.padding_mode), 0
        settings = self.stride, padding, self.dilation, self.groups
        return type(self).function(x, self.weight, self.bias, *settings)


class Conv1d(_Plain):
    """A convolution of (batch, channels, length). See `ops.conv1d`."""

    axes, function = 1, ops.conv1d


class Conv2d(_Plain):
    """A convolution of (batch, channels, height, width). See `ops.conv2d`."""

    axes, function = 2, ops.conv2d


class Conv3d(_Plain):
    """A convolution of (batch, channels, depth, height, width). See `ops.conv3d`."""

    axes, function = 3, ops.conv3d


class ConvTranspose1d(_Convolution):
    """A transposed convolution of (batch, channels, length). See `ops.conv_transpose1d`."""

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
    """A transposed convolution of images. See `ops.conv_transpose2d` for the sizes."""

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
