"""MobileNetV2 (Sandler et al. 2018) and V3 (Howard et al. 2019), with timm's parameter names."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unitrain import nn, ops
from unitrain.ops.tensors import Tensor

Activation = Callable[[Tensor], Tensor]

_DROPOUT = 0.2


class Stage(NamedTuple):
    """Blocks that differ only in the width that they expand to. The first one has the stride."""

    expansions: Sequence[int]
    out_channels: int
    kernel: int
    stride: int
    activation: Activation
    excite: bool = False


_V2 = (
    Stage((32,), 16, 3, 1, ops.relu6),
    Stage((96, 144), 24, 3, 2, ops.relu6),
    Stage((144, 192, 192), 32, 3, 2, ops.relu6),
    Stage((192, 384, 384, 384), 64, 3, 2, ops.relu6),
    Stage((384, 576, 576), 96, 3, 1, ops.relu6),
    Stage((576, 960, 960), 160, 3, 2, ops.relu6),
    Stage((960,), 320, 3, 1, ops.relu6),
)
_V3_SMALL = (
    Stage((16,), 16, 3, 2, ops.relu, excite=True),
    Stage((72, 88), 24, 3, 2, ops.relu),
    Stage((96, 240, 240), 40, 5, 2, ops.hardswish, excite=True),
    Stage((120, 144), 48, 5, 1, ops.hardswish, excite=True),
    Stage((288, 576, 576), 96, 5, 2, ops.hardswish, excite=True),
)
_V3_LARGE = (
    Stage((16,), 16, 3, 1, ops.relu),
    Stage((64, 72), 24, 3, 2, ops.relu),
    Stage((72, 120, 120), 40, 5, 2, ops.relu, excite=True),
    Stage((240, 200, 184, 184), 80, 3, 2, ops.hardswish),
    Stage((480, 672), 112, 3, 1, ops.hardswish, excite=True),
    Stage((672, 960, 960), 160, 5, 2, ops.hardswish, excite=True),
)


def _conv(
    in_channels: int, out_channels: int, size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Conv2d:
    # `he_normal` cannot see the groups, and would start depthwise filters far too small.
    fan_out = out_channels // groups * size * size
    return nn.Conv2d(
        in_channels,
        out_channels,
        size,
        stride,
        size // 2,
        groups=groups,
        bias=False,
        weight_init=nn.init.normal(math.sqrt(2 / fan_out)),
    )


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that is computed from the means of all channels."""

    def __init__(self, channels: int) -> None:
        # A quarter of the channels, at the nearest multiple of 8 that loses no more than a tenth.
        squeezed = 8 * max(math.floor(channels / 32 + 0.5), math.ceil(0.9 * channels / 32))
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = ops.relu(self.conv_reduce(x.mean((2, 3), keepdims=True)))
        return x * ops.hardsigmoid(self.conv_expand(squeezed))


class SeparableBlock(nn.Module):
    """An inverted residual that has nothing to expand."""

    def __init__(self, channels: int, stage: Stage, stride: int) -> None:
        self.conv_dw = _conv(channels, channels, stage.kernel, stride, groups=channels)
        self.bn1 = nn.BatchNorm2d(channels)
        self.se = SqueezeExcite(channels) if stage.excite else nn.Identity()
        self.conv_pw = _conv(channels, stage.out_channels)
        self.bn2 = nn.BatchNorm2d(stage.out_channels)
        self.activation = stage.activation
        self.keeps_shape = stride == 1 and channels == stage.out_channels

    def forward(self, x: Tensor) -> Tensor:
        y = self.se(self.activation(self.bn1(self.conv_dw(x))))
        y = self.bn2(self.conv_pw(y))
        return x + y if self.keeps_shape else y


class InvertedResidual(nn.Module):
    """Expands, filters each channel by itself, and projects back with no activation."""

    def __init__(self, channels: int, expanded: int, stage: Stage, stride: int) -> None:
        self.conv_pw = _conv(channels, expanded)
        self.bn1 = nn.BatchNorm2d(expanded)
        self.conv_dw = _conv(expanded, expanded, stage.kernel, stride, groups=expanded)
        self.bn2 = nn.BatchNorm2d(expanded)
        self.se = SqueezeExcite(expanded) if stage.excite else nn.Identity()
        self.conv_pwl = _conv(expanded, stage.out_channels)
        self.bn3 = nn.BatchNorm2d(stage.out_channels)
        self.activation = stage.activation
        self.keeps_shape = stride == 1 and channels == stage.out_channels

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.bn1(self.conv_pw(x)))
        y = self.se(self.activation(self.bn2(self.conv_dw(y))))
        y = self.bn3(self.conv_pwl(y))
        return x + y if self.keeps_shape else y


class Expansion(nn.Module):
    """The last convolution of V3 that sees the whole feature map."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        self.conv = _conv(in_channels, out_channels)
        self.bn1 = nn.BatchNorm2d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return ops.hardswish(self.bn1(self.conv(x)))


def _build_stages(channels: int, stages: Sequence[Stage]) -> list[nn.Module]:
    built: list[nn.Module] = []
    for stage in stages:
        blocks = []
        for position, expanded in enumerate(stage.expansions):
            stride = 1 if position else stage.stride
            blocks.append(
                SeparableBlock(channels, stage, stride)
                if expanded == channels
                else InvertedResidual(channels, expanded, stage, stride)
            )
            channels = stage.out_channels
        built.append(nn.Sequential(*blocks))
    return built


class MobileNetV2(nn.Module):
    def __init__(
        self, stages: Sequence[Stage], num_classes: int = 1000, in_channels: int = 3
    ) -> None:
        self.conv_stem = _conv(in_channels, 32, 3, stride=2)
        self.bn1 = nn.BatchNorm2d(32)
        self.blocks = nn.Sequential(*_build_stages(32, stages))
        self.conv_head = _conv(stages[-1].out_channels, 1280)
        self.bn2 = nn.BatchNorm2d(1280)
        self.dropout = nn.Dropout(_DROPOUT)
        self.classifier = nn.Linear(1280, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(ops.relu6(self.bn1(self.conv_stem(x))))
        x = ops.relu6(self.bn2(self.conv_head(x)))
        return self.classifier(self.dropout(x.mean((2, 3))))


class MobileNetV3(nn.Module):
    """Unlike V2 it pools before its widest convolution, which has `features` channels."""

    def __init__(
        self, stages: Sequence[Stage], features: int, num_classes: int = 1000, in_channels: int = 3
    ) -> None:
        channels = stages[-1].out_channels
        self.conv_stem = _conv(in_channels, 16, 3, stride=2)
        self.bn1 = nn.BatchNorm2d(16)
        self.blocks = nn.Sequential(
            *_build_stages(16, stages), nn.Sequential(Expansion(channels, 6 * channels))
        )
        self.conv_head = nn.Conv2d(6 * channels, features, 1)
        self.dropout = nn.Dropout(_DROPOUT)
        self.classifier = nn.Linear(features, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(ops.hardswish(self.bn1(self.conv_stem(x))))
        x = ops.hardswish(self.conv_head(x.mean((2, 3), keepdims=True)))
        return self.classifier(self.dropout(x.flatten(1)))


def mobilenet_v2(num_classes: int = 1000, in_channels: int = 3) -> MobileNetV2:
    """Build MobileNetV2 at a width of 1.0, with timm's parameter names."""
    return MobileNetV2(_V2, num_classes, in_channels)


def mobilenet_v3_small(num_classes: int = 1000, in_channels: int = 3) -> MobileNetV3:
    """Build MobileNetV3-Small at a width of 1.0, with timm's parameter names."""
    return MobileNetV3(_V3_SMALL, 1024, num_classes, in_channels)


def mobilenet_v3_large(num_classes: int = 1000, in_channels: int = 3) -> MobileNetV3:
    """Build MobileNetV3-Large at a width of 1.0, with timm's parameter names."""
    return MobileNetV3(_V3_LARGE, 1280, num_classes, in_channels)
