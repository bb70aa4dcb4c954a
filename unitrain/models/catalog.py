"""The shipped models, by name."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from unitrain.models import mobilenet, resnet, vit
from unitrain.models.config import ModelName
from unitrain.models.small_cnn import SmallCNN
from unitrain.nn import Module
from unitrain.ops.spec import Array

InputShape = tuple[int, int, int]


class Architecture(NamedTuple):
    build: Callable[[int, InputShape], Module]
    """Takes the number of classes, and the channels, height and width of an image."""
    stem: str
    """The name of the layer that takes the image."""
    head: str
    """The name of the layer that gives the logits."""


def _cnn(build: Callable[[int, int], Module], stem: str, head: str) -> Architecture:
    return Architecture(lambda classes, shape: build(classes, shape[0]), stem, head)


def _vit(build: Callable[[int, int, tuple[int, int]], Module]) -> Architecture:
    return Architecture(
        lambda classes, shape: build(classes, shape[0], shape[1:]), "patch_embed.proj", "head"
    )


MODELS: dict[ModelName, Architecture] = {
    "small_cnn": _cnn(SmallCNN, "features.0", "fc"),
    "resnet20": _cnn(resnet.resnet20, "conv1", "fc"),
    "resnet18": _cnn(resnet.resnet18, "conv1", "fc"),
    "resnet34": _cnn(resnet.resnet34, "conv1", "fc"),
    "resnet50": _cnn(resnet.resnet50, "conv1", "fc"),
    "resnet101": _cnn(resnet.resnet101, "conv1", "fc"),
    "mobilenet_v2": _cnn(mobilenet.mobilenet_v2, "conv_stem", "classifier"),
    "mobilenet_v3_small": _cnn(mobilenet.mobilenet_v3_small, "conv_stem", "classifier"),
    "mobilenet_v3_large": _cnn(mobilenet.mobilenet_v3_large, "conv_stem", "classifier"),
    "vit_tiny": _vit(vit.vit_tiny),
    "vit_small": _vit(vit.vit_small),
    "vit_base": _vit(vit.vit_base),
}


def recognise(state: Mapping[str, Array]) -> ModelName | None:
    """Name the model that a state belongs to, for whatever classes and images it was made."""
    for name, architecture in MODELS.items():
        if f"{architecture.stem}.weight" not in state:
            continue
        model = architecture.build(1, (3, 224, 224))
        if isinstance(model, resnet.ResNet):
            model.adopt_variant(state)
        free = (f"{architecture.head}.", f"{architecture.stem}.weight", "pos_embed")
        ours = {n: v.shape for n, v in model.variables().items() if not n.startswith(free)}
        if ours == {n: array.shape for n, array in state.items() if not n.startswith(free)}:
            return name
    return None
