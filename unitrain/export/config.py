"""The `export.*` settings."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ExportConfig:
    format: Literal["onnx", "mindir", "mindcv", "paddleclas", "paddle_vision"] | None = None
    """onnx and mindir hold the whole model; the others hold a ResNet's weights for that library.
    Unset: as the suffix of output says, else onnx."""
