"""Opening an exported model with the runtime that its format calls for."""

import os
from pathlib import Path

from unitrain.backend import Device, Exported, load_backend
from unitrain.errors import CheckpointError, ConfigError
from unitrain.inference.config import RuntimeConfig
from unitrain.inference.errors import foreign
from unitrain.inference.formats import LITE, ONNX, format_of, suffixes_in_words
from unitrain.inference.lite_runtime import load_lite
from unitrain.inference.metadata import ExportMetadata
from unitrain.inference.model import LoadedModel
from unitrain.inference.onnx_runtime import load_onnx


def load_artifact(
    path: str | os.PathLike[str], device: Device | str = "cpu", runtime: RuntimeConfig | None = None
) -> LoadedModel:
    """Open an export of unitrain, with the runtime that its format calls for."""
    path = Path(path)
    device = Device.parse(device) if isinstance(device, str) else device
    try:
        exported = _open(path, device, runtime or RuntimeConfig())
    except OSError as error:
        raise CheckpointError(
            f"{error.filename or path} cannot be read: {error.strerror or error}.",
            "Give artifact= the path that `unitrain export` printed.",
        ) from error
    return LoadedModel(ExportMetadata.from_json(exported.card, path), exported.run)


def _open(path: Path, device: Device, runtime: RuntimeConfig) -> Exported:
    path.stat()
    if (path / "checkpoints").is_dir():
        raise ConfigError(f"{path} is a run folder, not an export.", "Give it as run=.")
    if any(path.glob("*model.safetensors")):
        raise ConfigError(f"{path} holds weights, and no graph.", "Give it as model.pretrained=.")
    format_ = format_of(path)
    if format_ is None:
        raise foreign(path, f"it is no folder, and its name does not end in {suffixes_in_words()}")
    if format_ == ONNX:
        return load_onnx(path, device, runtime.providers)
    if runtime.providers:
        raise ConfigError(f"runtime.providers is set, but {path} is not ONNX.", "Leave it out.")
    if format_ == LITE:
        return load_lite(path, device, runtime.lite_python)
    return load_backend(format_.backend, device).load_export(path)
