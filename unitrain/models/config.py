"""The settings under `model.`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from unitrain.errors import require

ModelName = Literal[
    "small_cnn",
    "resnet20",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "vit_tiny",
    "vit_small",
    "vit_base",
    "yolov5n",
    "yolov5s",
    "yolov5m",
    "yolov5l",
    "yolov5x",
    "unet",
]
EncoderName = Literal[
    "resnet18",
    "resnet20",
    "resnet34",
    "resnet50",
    "resnet101",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
]
ENCODERS: tuple[EncoderName, ...] = get_args(EncoderName)
"""The first is the default."""
AUTO, IMPORTED, UNET = "auto", "imported", "unet"
TextModelName = Literal["bert", "llama"]
ModelChoice = Literal[ModelName, TextModelName, "auto", "imported"]
TEXT_MODELS: tuple[str, ...] = get_args(TextModelName)
IMAGENET_RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101")


@dataclass(frozen=True)
class LoraConfig:
    rank: int | None = None
    """Freeze the model, but for a classifier's head, and train adapters of this rank."""
    alpha: float | None = None
    """An adapter's result is scaled by alpha / rank. Unset: twice the rank."""
    targets: tuple[str, ...] = ()
    """The linear layers to adapt, by the ends of their names, such as [q_proj,v_proj], or by
    shell-style patterns. Unset: all but the head."""
    dropout: float = 0.0
    """The dropout on the adapters' inputs."""
    adapters: Path | None = None
    """A folder of peft's, whose adapters are put on model.pretrained."""
    merge: bool = False
    """Merge the adapters that are loaded into the weights, instead of training them further."""

    def __post_init__(self) -> None:
        rank, alpha = self.rank, self.alpha
        require(rank is None or rank >= 1, "model.lora.rank", rank, "1 or more")
        require(alpha is None or alpha > 0, "model.lora.alpha", alpha, "more than 0")
        require(0 <= self.dropout < 1, "model.lora.dropout", self.dropout, "from 0 to below 1")


@dataclass(frozen=True)
class ModelConfig:
    """The `model.*` settings: the architecture, its pretrained weights, and what is trained."""

    name: ModelChoice = "small_cnn"
    """The architecture. `model=NAME` sets it. With model.pretrained the default is auto: the
    shipped model that the weights fit, else imported, which is that of transformers or timm. bert
    and llama are families, and take their sizes from model.pretrained."""
    num_classes: int | None = None
    """The number of outputs. By default it comes from the data."""
    pretrained: str | None = None
    """Weights to start from: a Hugging Face id, a folder (also of peft's), a run, or a
    .safetensors, .pth, .pt, .bin, .ckpt or .pdparams file."""
    freeze: tuple[str, ...] = ()
    """Parameters to leave untrained, as shell-style patterns of their names, such as `layer1.*`."""
    mindcv_pooling: bool = False
    """Pool in a ResNet's stem as MindCV does, to train for it. Its own weights imply this."""
    depth: float | None = None
    """Scales the number of a YOLOv5's blocks: 0.33 for n and s, 0.67 for m, 1 for l, 1.33 for x."""
    width: float | None = None
    """Scales a YOLOv5's channels: 0.25 for n, 0.5 for s, 0.75 for m, 1 for l, 1.25 for x."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of frozen weights. Those that are trained stay float32."""
    lora: LoraConfig = field(default_factory=LoraConfig)
    encoder: EncoderName | None = None
    """A U-Net's encoder. Unset: the model that model.pretrained fits, else resnet18."""
    decoder: tuple[int, ...] | None = None
    """The channels of a U-Net's decoder blocks, the coarsest first. With fewer blocks, the encoder
    ends earlier. Unset: as a pretrained U-Net has them, else [128,64,32,32]."""

    def __post_init__(self) -> None:
        names = get_args(ModelChoice)
        require(self.name in names, "model.name", self.name, f"one of {', '.join(names)}")
        if self.num_classes is not None:
            require(self.num_classes >= 1, "model.num_classes", self.num_classes, "at least 1")
        require(self.pretrained != "", "model.pretrained", "empty", "an id, a path or null")
        require(not isinstance(self.freeze, str), "model.freeze", self.freeze, "a list of patterns")
        for key, scale in self.scales().items():
            require(self.name.startswith("yolov5"), f"model.{key}", scale, "unset, but for YOLOv5")
            require(0 < scale <= 4, f"model.{key}", scale, "above 0, and at most 4")
        is_sane = all(0 < width <= 4096 for width in self.decoder or ())
        require(is_sane, "model.decoder", list(self.decoder or ()), "numbers from 1 to 4096")
        if self.mindcv_pooling:
            expected = f"false, except for {', '.join(IMAGENET_RESNETS)}"
            require(self.name in IMAGENET_RESNETS, "model.mindcv_pooling", "true", expected)

    def scales(self) -> dict[str, float]:
        """Those of `depth` and `width` that are set, by name."""
        given = {"depth": self.depth, "width": self.width}
        return {key: scale for key, scale in given.items() if scale is not None}
