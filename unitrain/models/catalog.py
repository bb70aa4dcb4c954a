"""The shipped models, by name."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, cast, get_args

from unitrain.errors import ConfigError
from unitrain.models.config import ENCODERS, UNET, EncoderName, ModelName
from unitrain.models.vision import mobilenet, resnet, vit
from unitrain.models.vision.small_cnn import SmallCNN
from unitrain.models.vision.unet import UNet
from unitrain.models.vision.yolov5 import YOLOv5, class_count
from unitrain.nn import Module
from unitrain.ops.spec import Array, Shape
from unitrain.ops.variables import Variable

InputShape = tuple[int, int, int]
"""The channels, height and width of an image."""


class Architecture(NamedTuple):
    build: Callable[..., Module]
    """Takes the number of classes, an `InputShape`, and any of `ModelConfig.scales`."""
    stem: str
    """The name of the layer that takes the image."""
    head: str
    """The name of the layer that gives the logits."""
    task: str = "classification"
    """The name of the task that it is for."""
    head_weight: str = "weight"
    classes_in: Callable[[Shape], int] = lambda shape: shape[0] if len(shape) == 2 else 0
    """Counts the classes by the shape of the head's weight."""

    def class_count(self, state: Mapping[str, Array | Variable]) -> int:
        """Read it off the head. It is 0 if there is none."""
        weight = state.get(f"{self.head}.{self.head_weight}")
        return 0 if weight is None else self.classes_in(weight.shape)


def _cnn(build: Callable[[int, int], Module], stem: str, head: str) -> Architecture:
    return Architecture(lambda classes, shape: build(classes, shape[0]), stem, head)


def _vit(build: Callable[[int, int, tuple[int, int]], Module]) -> Architecture:
    return Architecture(
        lambda classes, shape: build(classes, shape[0], shape[1:]), "patch_embed.proj", "head"
    )


def _yolov5(depth: float, width: float) -> Architecture:
    def build(
        classes: int, shape: InputShape, depth: float = depth, width: float = width
    ) -> Module:
        return YOLOv5(classes, shape[0], depth, width)

    return Architecture(build, "stem.conv", "head", "detection", "0.weight", class_count)


def _unet(classes: int, shape: InputShape) -> Module:
    return UNet(MODELS[ENCODERS[0]].build(1, shape), classes)


MODELS: dict[str, Architecture] = {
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
    "yolov5n": _yolov5(0.33, 0.25),
    "yolov5s": _yolov5(0.33, 0.5),
    "yolov5m": _yolov5(0.67, 0.75),
    "yolov5l": _yolov5(1.0, 1.0),
    "yolov5x": _yolov5(1.33, 1.25),
    UNET: Architecture(
        _unet, "encoder.conv1", "head", "segmentation", classes_in=lambda s: s[0] * (len(s) == 4)
    ),
}


def recognise(state: Mapping[str, Array]) -> ModelName | None:
    """Name the model that a state belongs to, for whatever classes and images it was made."""
    if unet_parts(state):
        return "unet"
    for name in get_args(ModelName):
        architecture = MODELS[name]
        if f"{architecture.stem}.weight" not in state:
            continue
        model = architecture.build(1, (3, 224, 224))
        if isinstance(model, resnet.ResNet):
            model.adopt_variant(state)
        free = (f"{architecture.head}.", f"{architecture.stem}.weight", "pos_embed")
        if _has_shapes_of(model, state, free):
            return cast(ModelName, name)
    return None


def unet_parts(state: Mapping[str, Array]) -> tuple[EncoderName, tuple[int, ...]] | None:
    """Return the encoder and the decoder's channels of the U-Net that a state belongs to."""
    decoder: list[int] = []
    while (bias := state.get(f"decoder.{len(decoder)}.bn2.bias")) is not None:
        decoder.append(bias.size)
    for name in ENCODERS if decoder else ():
        with suppress(ConfigError):  # This encoder has too few stages.
            model = UNet(unet_classifier(name, (3, 224, 224), state), 1, decoder)
            if _has_shapes_of(model, state, ("head.", f"encoder.{MODELS[name].stem}.weight")):
                return name, tuple(decoder)
    return None


def unet_classifier(name: EncoderName, shape: InputShape, state: Mapping[str, Array]) -> Module:
    """Build the classifier that the encoder in a U-Net's state was cut from."""
    classifier = MODELS[name].build(1, shape)
    if isinstance(classifier, resnet.ResNet):
        classifier.adopt_variant({key.removeprefix("encoder.") for key in state})
    return classifier


def _has_shapes_of(model: Module, state: Mapping[str, Array], free: tuple[str, ...]) -> bool:
    ours = {n: v.shape for n, v in model.variables().items() if not n.startswith(free)}
    return ours == {n: array.shape for n, array in state.items() if not n.startswith(free)}
