"""Residual networks (He et al. 2016), with the parameter names of torchvision and timm."""

from collections.abc import Container, Sequence

from unitrain import nn, ops
from unitrain.ops.tensors import Tensor

# Variables that show a state to belong to one of the variants in `ResNet.adopt_variant`.
SAME_POOLING = "maxpool.same_padding"
FIRST_PROJECTION = "layer1.0.downsample.0.weight"


def _conv(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(
        in_channels,
        out_channels,
        size,
        stride,
        size // 2,
        bias=False,
        weight_init=nn.init.he_normal,
    )


def _projection(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    return nn.Sequential(_conv(in_channels, out_channels, 1, stride), nn.BatchNorm2d(out_channels))


def _shortcut(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    keeps_shape = stride == 1 and in_channels == out_channels
    return nn.Identity() if keeps_shape else _projection(in_channels, out_channels, stride)


class SamePool(nn.Module):
    """The stem's pooling with MindSpore's "same" padding: on an even side, only at the end."""

    def __init__(self) -> None:
        # Never read. It is saved with the weights, and tells whoever loads them to pool this way.
        self.same_padding = nn.Buffer([1.0])

    def forward(self, x: Tensor) -> Tensor:
        # The input comes from a ReLU, so zeros never raise a maximum.
        return ops.max_pool2d(ops.pad(x, [(side % 2, 1) for side in x.shape[2:]]), 3, 2)


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        self.conv1 = _conv(in_channels, width, 3, stride)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = _conv(width, width, 3)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = _shortcut(in_channels, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = ops.relu(self.bn1(self.conv1(x)))
        return ops.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    """The stride sits on the 3x3 convolution, which is known as ResNet v1.5."""

    expansion = 4

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        self.conv1 = _conv(in_channels, width, 1)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = _conv(width, width, 3, stride)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = _conv(width, width * self.expansion, 1)
        self.bn3 = nn.BatchNorm2d(width * self.expansion)
        self.downsample = _shortcut(in_channels, width * self.expansion, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = ops.relu(self.bn1(self.conv1(x)))
        y = ops.relu(self.bn2(self.conv2(y)))
        return ops.relu(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(nn.Module):
    """A residual network (He et al. 2016) that classifies images.

    Stages of `depths` blocks; each stage after the first halves the size and doubles the width.

    For `small_images` the stem keeps the size. Otherwise it quarters each side.
    """

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        depths: Sequence[int],
        num_classes: int = 1000,
        in_channels: int = 3,
        width: int = 64,
        small_images: bool = False,
    ) -> None:
        self.conv1 = _conv(in_channels, width, *((3, 1) if small_images else (7, 2)))
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool: nn.Module = nn.Identity() if small_images else nn.MaxPool2d(3, 2, padding=1)
        self.stage_names = [f"layer{number + 1}" for number in range(len(depths))]
        channels = width
        for stage, depth in enumerate(depths):
            blocks = []
            for position in range(depth):
                blocks.append(block(channels, width << stage, 2 if stage and not position else 1))
                channels = (width << stage) * block.expansion
            setattr(self, self.stage_names[stage], nn.Sequential(*blocks))
        self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        """Return logits of (batch, classes) for images of (batch, channels, height, width)."""
        x = self.maxpool(ops.relu(self.bn1(self.conv1(x))))
        for name in self.stage_names:
            x = getattr(self, name)(x)
        return self.fc(x.mean((2, 3)))

    def adopt_variant(self, names: Container[str]) -> None:
        """Become the network that a state with these names was trained as.

        MindCV pools differently. PaddleClas projects the first shortcut of basic blocks too.
        """
        if SAME_POOLING in names and isinstance(self.maxpool, nn.MaxPool2d):
            self.maxpool = SamePool()
        first = getattr(self, self.stage_names[0])[0]
        if FIRST_PROJECTION in names and isinstance(first, BasicBlock):
            width = self.conv1.weight.shape[0]
            first.downsample = _projection(width, width, 1)


def resnet20(num_classes: int = 10, in_channels: int = 3) -> ResNet:
    """Build the ResNet-20 for CIFAR, with projections where the shape changes."""
    return ResNet(BasicBlock, (3, 3, 3), num_classes, in_channels, width=16, small_images=True)


def resnet18(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """Build ResNet-18, with basic blocks and timm's parameter names."""
    return ResNet(BasicBlock, (2, 2, 2, 2), num_classes, in_channels)


def resnet34(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """Build ResNet-34, with basic blocks and timm's parameter names."""
    return ResNet(BasicBlock, (3, 4, 6, 3), num_classes, in_channels)


def resnet50(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """Build ResNet-50, with bottleneck blocks and timm's parameter names."""
    return ResNet(Bottleneck, (3, 4, 6, 3), num_classes, in_channels)


def resnet101(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """Build ResNet-101, with bottleneck blocks and timm's parameter names."""
    return ResNet(Bottleneck, (3, 4, 23, 3), num_classes, in_channels)
