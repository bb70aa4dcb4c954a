"""The `runtime.*` settings."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RuntimeConfig:
    """The `runtime.*` settings, for the runtimes that run exports."""

    providers: tuple[str, ...] = ()
    """ONNX Runtime's providers in order of preference, such as [TensorRT,CUDA]. Unset: the one
    for the device."""
    lite_python: Path | None = None
    """The Python that has mindspore_lite and runs .ms files. Unset: this one."""
