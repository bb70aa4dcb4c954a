"""Pooling layers. Each holds the settings of the op of its name."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from unitrain import ops
from unitrain.nn.module import Module
from unitrain.ops.spatial import Size
from unitrain.ops.tensors import Tensor


@dataclass(eq=False)
class _Pool(Module):
    function: ClassVar[Callable[..., Tensor]]
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0


@dataclass(eq=False)
class _MaxPool(_Pool):
    dilation: Size = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, x: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return type(self).function(x, *window, self.ceil_mode)


@dataclass(eq=False)
class _AvgPool(_Pool):
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, x: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return type(self).function(x, *window, self.ceil_mode, self.count_include_pad)


@dataclass(eq=False)
class _AdaptivePool(Module):
    function: ClassVar[Callable[..., Tensor]]
    output_size: Size

    def forward(self, x: Tensor) -> Tensor:
        return type(self).function(x, self.output_size)


class MaxPool1d(_MaxPool):
    """Max pooling of (batch, channels, length). See `ops.max_pool2d`."""

    function = ops.max_pool1d


class MaxPool2d(_MaxPool):
    """Max pooling of (batch, channels, height, width). See `ops.max_pool2d`."""

    function = ops.max_pool2d


class MaxPool3d(_MaxPool):
    """Max pooling of (batch, channels, depth, height, width). See `ops.max_pool2d`."""

    function = ops.max_pool3d


class AvgPool1d(_AvgPool):
    """Average pooling of (batch, channels, length). See `ops.avg_pool2d`."""

    function = ops.avg_pool1d


class AvgPool2d(_AvgPool):
    """Average pooling of (batch, channels, height, width). See `ops.avg_pool2d`."""

    function = ops.avg_pool2d


class AvgPool3d(_AvgPool):
    """Average pooling of (batch, channels, depth, height, width). See `ops.avg_pool2d`."""

    function = ops.avg_pool3d


class AdaptiveAvgPool1d(_AdaptivePool):
    """Average pooling of (batch, channels, length) to `output_size`."""

    function = ops.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptivePool):
    """Average pooling of (batch, channels, height, width) to `output_size`."""

    function = ops.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptivePool):
    """Average pooling of (batch, channels, depth, height, width) to `output_size`."""

    function = ops.adaptive_avg_pool3d


class AdaptiveMaxPool1d(_AdaptivePool):
    """Max pooling of (batch, channels, length) to `output_size`."""

    function = ops.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptivePool):
    """Max pooling of (batch, channels, height, width) to `output_size`."""

    function = ops.adaptive_max_pool2d
