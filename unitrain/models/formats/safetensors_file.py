"""A safetensors file."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.errors import CheckpointError
from unitrain.models.formats.renaming import State
from unitrain.utils.lazy_tensor import Provenance
from unitrain.utils.tensor_files import TensorFile, bytes_of


def read_safetensors(path: Path) -> State:
    return {name: np.asarray(tensor) for name, tensor in open_safetensors(path).items()}


def open_safetensors(path: Path) -> dict[str, Any]:
    """Return a `LazyTensor` for each name. Only the header is read."""
    try:
        return TensorFile(path).tensors()
    except ValueError as error:
        raise CheckpointError(
            f"{path} is not a whole safetensors file: {error}.",
            "Copy or download it again. If it comes from a Git clone, run `git lfs pull`.",
        ) from error


def record_provenance(tensors: dict[str, Any], source: str) -> None:
    """Hash each tensor, so that a checkpoint can name it in place of holding it."""
    for name, tensor in tensors.items():
        sha256 = sha256_of(np.asarray(tensor))
        tensor.provenance = Provenance(source, name, sha256, (tensor.dtype.name,))


def sha256_of(array: Any) -> str:
    return hashlib.sha256(bytes_of(array)).hexdigest()
