"""The shipped models, by name."""

from collections.abc import Callable

from unitrain.models.resnet import ResNet, resnet18, resnet20, resnet34, resnet50, resnet101
from unitrain.models.small_cnn import SmallCNN
from unitrain.nn import Module

# Each takes the number of classes and the shape of one image, (channels, height, width).
MODELS: dict[str, Callable[[int, tuple[int, int, int]], Module]] = {
    "small_cnn": lambda classes, shape: SmallCNN(classes, shape[0]),
    "resnet20": lambda classes, shape: resnet20(classes, shape[0]),
    "resnet18": lambda classes, shape: resnet18(classes, shape[0]),
    "resnet34": lambda classes, shape: resnet34(classes, shape[0]),
    "resnet50": lambda classes, shape: resnet50(classes, shape[0]),
    "resnet101": lambda classes, shape: resnet101(classes, shape[0]),
}

__all__ = [
    "MODELS",
    "ResNet",
    "SmallCNN",
    "resnet18",
    "resnet20",
    "resnet34",
    "resnet50",
    "resnet101",
]
