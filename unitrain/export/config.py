"""The `export.*` settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from unitrain.backend import providers
from unitrain.errors import require
from unitrain.inference.formats import formats
from unitrain.models.writing import WEIGHT_SUFFIXES

# The first with LayerNormalization.
DEFAULT_OPSET = 17
# The newest that both onnx 1.17 and ONNX Runtime 1.20 know.
_NEWEST_OPSET = 21
_OLDEST_OPSET = 11
_OWN_WRITER = "unitrain"
HF, PEFT = "hf", "peft"


def format_names() -> list[str]:
    """Return what `export.format` takes. Each backend may add a format of its own."""
    return [*formats(), HF, PEFT, *WEIGHT_SUFFIXES]


def _converters() -> dict[str, int]:
    """Return the backends' own routes to ONNX, with the oldest opset that each one writes."""
    return {p.onnx_converter: p.oldest_opset for p in providers().values() if p.onnx_converter}


@dataclass(frozen=True)
class LiteConfig:
    """The `export.lite.*` settings, for MindSpore Lite."""

    converter: Path | None = None
    """MindSpore Lite's converter_lite program. Unset: the one on PATH."""
    quantise: Literal["weight", "full"] | None = None
    """Store weights in 8 bits (weight), or compute in them too (full). Unset: full with
    export.int8, else neither."""


@dataclass(frozen=True)
class ExportConfig:
    """The `export.*` settings: the format, the fixed sizes, and what goes into the graph."""

    format: str | None = None
    """onnx, mindir, paddle and lite hold the whole model; mindcv, paddleclas and paddle_vision
    hold a ResNet's weights for that library; hf is a folder for transformers' from_pretrained,
    with any LoRA adapters merged; peft is a folder of the adapters alone; safetensors
    holds any model's weights under its own names.
    Unset: as the suffix of output says, else onnx."""
    via: str = _OWN_WRITER
    """What writes ONNX: unitrain, which needs no framework, or Paddle's own paddle2onnx."""
    opset: int | None = None
    """The ONNX opset, from 11 to 21; paddle2onnx also writes 10. Unset: 17, or 13 for lite."""
    batch_size: int | None = None
    """Fix the batch size, for devices that need static shapes. Unset: any size."""
    normalise: bool = False
    """Put the normalisation inside the graph, which then takes pixel values from 0 to 255."""
    softmax: bool = False
    """Put softmax inside the graph, which then returns probabilities instead of logits."""
    int8: bool = False
    """Quantise an onnx or a lite model to 8 bits, and compare it with float32."""
    calibration_images: int = 128
    """How many training images set the ranges of the quantised activations."""
    max_drop: float = 0.015
    """The most validation accuracy that quantising may cost, as a fraction."""
    lite: LiteConfig = field(default_factory=LiteConfig)
    length: int | None = None
    """Fix the length, for a model that was trained on several. Unset: any length; for a format
    that cannot do that, the longest of the training."""
    nms: bool = False
    """Put a detector's non-maximum suppression (NMS) inside the graph, which then also takes where
    each image lies in the input, and returns final boxes in the image's own pixels.
    """
    min_score: float | None = None
    """The score threshold of the boxes of export.nms. Unset: 0.25, as for predict."""

    def __post_init__(self) -> None:
        if self.format is not None:
            names = format_names()
            require(self.format in names, "export.format", self.format, " or ".join(names))
        if self.via != _OWN_WRITER:
            names = [_OWN_WRITER, *_converters()]
            require(self.via in names, "export.via", self.via, " or ".join(names))
        opset, size, count = self.opset, self.batch_size, self.calibration_images
        oldest, reason = self._oldest_opset()
        within = opset is None or oldest <= opset <= _NEWEST_OPSET
        require(within, "export.opset", opset, f"from {oldest} to {_NEWEST_OPSET}{reason}")
        require(size is None or size >= 1, "export.batch_size", size, "1 or more")
        require(self.length is None or self.length >= 1, "export.length", self.length, "1 or more")
        require(count >= 1, "export.calibration_images", count, "1 or more")
        require(0 <= self.max_drop <= 1, "export.max_drop", self.max_drop, "a fraction from 0 to 1")
        if self.nms:
            require(self.via == _OWN_WRITER, "export.via", self.via, "left out with export.nms")
        if (score := self.min_score) is not None:
            require(self.nms, "export.min_score", score, "unset without export.nms=true")
            require(0 <= score <= 1, "export.min_score", score, "from 0 to 1")

    @property
    def quantised(self) -> bool:
        """Whether weights or activations are stored in 8 bits."""
        return self.int8 or self.lite.quantise is not None

    def _oldest_opset(self) -> tuple[int, str]:
        if self.int8:
            return 13, ", because export.int8 gives each channel its own scale"
        if self.via != _OWN_WRITER:
            return _converters()[self.via], ""
        if self.opset is None:
            return _OLDEST_OPSET, ""
        older = {via: oldest for via, oldest in _converters().items() if oldest < _OLDEST_OPSET}
        return _OLDEST_OPSET, "".join(f"; export.via={v} writes {n}" for v, n in older.items())
