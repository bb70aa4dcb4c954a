"""A classifier's layers as a source of feature maps, under the names that they have there."""

from collections.abc import Iterable

from unitrain import nn, ops
from unitrain.errors import ConfigError
from unitrain.models.vision.mobilenet import MobileNetV2, MobileNetV3
from unitrain.models.vision.resnet import ResNet
from unitrain.ops.tensors import Tensor


class Encoder(nn.Module):
    """Returns feature maps, the finest first. Each has half the height and width of the last."""

    channels: list[int]


def encoder_of(classifier: nn.Module, count: int) -> Encoder:
    """Take the layers that give the first `count` maps, or all maps if there are fewer."""
    if isinstance(classifier, ResNet):
        return ResNetEncoder(classifier, count)
    if isinstance(classifier, MobileNetV2 | MobileNetV3):
        return MobileNetEncoder(classifier, count)
    raise ConfigError(
        f"A {type(classifier).__name__} cannot be the encoder of a U-Net.",
        "Give it one of the shipped ResNets or MobileNets.",
    )


class ResNetEncoder(Encoder):
    def __init__(self, network: ResNet, count: int) -> None:
        self.conv1, self.bn1, self.maxpool = network.conv1, network.bn1, network.maxpool
        # Without pooling, the first stage has the stem's resolution, and takes its place.
        self.uses_stem = not isinstance(network.maxpool, nn.Identity)
        self.stage_names = network.stage_names[: count - self.uses_stem]
        stages = [getattr(network, name) for name in self.stage_names]
        for name, stage in zip(self.stage_names, stages, strict=True):
            setattr(self, name, stage)
        self.channels = _widths([self.bn1, *stages] if self.uses_stem else stages)

    def forward(self, x: Tensor) -> list[Tensor]:
        x = ops.relu(self.bn1(self.conv1(x)))
        maps, x = [x] if self.uses_stem else [], self.maxpool(x)
        for name in self.stage_names:
            maps.append(x := getattr(self, name)(x))
        return maps


class MobileNetEncoder(Encoder):
    def __init__(self, network: MobileNetV2 | MobileNetV3, count: int) -> None:
        self.conv_stem, self.bn1 = network.conv_stem, network.bn1
        self.activation = ops.relu6 if isinstance(network, MobileNetV2) else ops.hardswish
        stages = list(network.blocks)
        halving = [place for place, stage in enumerate(stages) if _halves(stage)]
        self.ends = [*halving, len(stages)][:count]
        """How many stages come before each map."""
        self.blocks = nn.Sequential(*stages[: self.ends[-1]])
        self.channels = _widths([self.bn1, *stages][end] for end in self.ends)

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs = [self.activation(self.bn1(self.conv_stem(x)))]
        for stage in self.blocks:
            outputs.append(stage(outputs[-1]))
        return [outputs[end] for end in self.ends]


def _halves(stage: nn.Module) -> bool:
    return any(getattr(layer, "stride", 1) == 2 for layer in stage.named_modules().values())


def _widths(stages: Iterable[nn.Module]) -> list[int]:
    """Every stage ends in a BatchNorm."""
    return [next(reversed(stage.parameters().values())).shape[0] for stage in stages]
