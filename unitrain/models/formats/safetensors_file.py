"""A safetensors file, also in bfloat16, which that library's NumPy reader refuses."""

import re
from pathlib import Path

import safetensors

from unitrain.errors import CheckpointError
from unitrain.models.formats.elements import decode_array
from unitrain.models.formats.renaming import State

_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "BOOL": "bool"}


def read_safetensors(path: Path) -> State:
    try:
        tensors = dict(safetensors.deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
        return {
            name: decode_array(tensor["data"], _spell_out(tensor["dtype"]), tensor["shape"])
            for name, tensor in sorted(tensors.items())
        }
    except (safetensors.SafetensorError, ValueError) as error:
        raise CheckpointError(
            f"{path} is not a whole safetensors file: {error}.",
            "Copy or download it again. If it comes from a Git clone, run `git lfs pull`.",
        ) from error


def _spell_out(element_type: str) -> str:
    return re.sub("^[A-Z]+", lambda kind: _KINDS.get(kind[0], kind[0]), element_type)
