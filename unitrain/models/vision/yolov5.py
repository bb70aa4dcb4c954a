"""YOLOv5 as published from release 6 on: a CSP backbone with SPPF, a PAN neck and three maps."""

import math

import numpy as np

from unitrain import nn, ops
from unitrain.ops.spec import Array, Shape
from unitrain.ops.tensors import Tensor

Anchors = tuple[tuple[float, float], ...]
STRIDES = (8, 16, 32)
"""How many pixels a cell covers, in each of the model's maps."""
ANCHORS_PER_CELL = 3

_FIRST_OBJECTNESS = 0.01


class ConvUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1) -> None:
        self.conv = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)

    def forward(self, x: Tensor) -> Tensor:
        return ops.silu(self.norm(self.conv(x)))


class Block(nn.Module):
    def __init__(self, width: int, residual: bool) -> None:
        self.mix, self.spread = ConvUnit(width, width), ConvUnit(width, width, 3)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.spread(self.mix(x))
        return x + y if self.residual else y


class CrossStage(nn.Module):
    """Known as C3. Half of the channels go through the blocks, and half go around them."""

    def __init__(self, inputs: int, outputs: int, blocks: int, residual: bool = False) -> None:
        half = outputs // 2
        self.through = nn.Sequential(
            ConvUnit(inputs, half), *(Block(half, residual) for _ in range(blocks))
        )
        self.around = ConvUnit(inputs, half)
        self.join = ConvUnit(2 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(ops.concat([self.through(x), self.around(x)], 1))


class PyramidPool(nn.Module):
    """Known as SPPF. Three 5x5 pools in a row see as far as pools of 5, 9 and 13."""

    def __init__(self, width: int) -> None:
        self.narrow, self.join = ConvUnit(width, width // 2), ConvUnit(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.narrow(x)]
        for _ in range(3):
            levels.append(ops.max_pool2d(levels[-1], 5, 1, 2))
        return self.join(ops.concat(levels, 1))


class YOLOv5(nn.Module):
    """The YOLOv5 object detector.

    Returns maps at strides 8, 16 and 32, which the detection task decodes.

    `depth` and `width` are 0.33 and 0.25 for n, 0.33 and 0.5 for s, 0.67 and 0.75 for m,
    1 and 1 for l, and 1.33 and 1.25 for x.
    """

    def __init__(
        self, num_classes: int = 80, in_channels: int = 3, depth: float = 0.33, width: float = 0.5
    ) -> None:
        c1, c2, c3, c4, c5 = (8 * math.ceil(width * (64 << level) / 8) for level in range(5))
        few, more, most = (max(round(depth * blocks), 1) for blocks in (3, 6, 9))

        def stage(inputs: int, outputs: int, blocks: int, *last: nn.Module) -> nn.Module:
            shrink = ConvUnit(inputs, outputs, 3, 2)
            return nn.Sequential(shrink, CrossStage(outputs, outputs, blocks, True), *last)

        self.stem = ConvUnit(in_channels, c1, 6, 2)
        self.backbone = [
            stage(c1, c2, few),
            stage(c2, c3, more),
            stage(c3, c4, most),
            stage(c4, c5, few, PyramidPool(c5)),
        ]
        self.lateral = [ConvUnit(c5, c4), ConvUnit(c4, c3)]
        self.top_down = [CrossStage(2 * c4, c4, few), CrossStage(2 * c3, c3, few)]
        self.shrink = [ConvUnit(c3, c3, 3, 2), ConvUnit(c4, c4, 3, 2)]
        self.bottom_up = [CrossStage(2 * c3, c4, few), CrossStage(2 * c4, c5, few)]
        self.head = [_head(channels, num_classes) for channels in (c3, c4, c5)]

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return the three raw maps, the finest first."""
        x, features = self.stem(x), []
        for stage in self.backbone:
            features.append(x := stage(x))
        laterals = []
        for lateral, merge, finer in zip(
            self.lateral, self.top_down, features[2:0:-1], strict=True
        ):
            laterals.append(x := lateral(x))
            x = merge(ops.concat([ops.interpolate(x, finer.shape[2:]), finer], 1))
        maps = [x]
        for shrink, merge, coarser in zip(self.shrink, self.bottom_up, laterals[::-1], strict=True):
            maps.append(merge(ops.concat([shrink(maps[-1]), coarser], 1)))
        return [head(x) for head, x in zip(self.head, maps, strict=True)]


def class_count(head_weight: Shape) -> int:
    return head_weight[0] // ANCHORS_PER_CELL - 5 if len(head_weight) == 4 else 0


def _head(channels: int, classes: int) -> nn.Module:
    def priors(shape: Shape, rng: np.random.Generator) -> Array:
        """Almost every slot is background. Starting there spares the first steps a huge loss."""
        odds = [1] * 4 + [_FIRST_OBJECTNESS] + [1 / classes] * classes
        return np.tile(np.log(odds), ANCHORS_PER_CELL)

    layer = nn.Conv2d(channels, ANCHORS_PER_CELL * (5 + classes), 1)
    layer.bias = nn.Parameter(layer.weight.shape[:1], priors)
    return layer
