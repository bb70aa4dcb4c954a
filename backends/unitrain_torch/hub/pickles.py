"""The files that `torch.save` writes, through the reader that builds nothing but tensors."""

import argparse
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from unitrain.errors import CheckpointError
from unitrain.models.formats.renaming import State
from unitrain.models.formats.yolo_files import SUPPORTED

# The keys under which training scripts keep a model's state.
_WRAPPERS = "state_dict", "model_state_dict", "model", "net"
# What DistributedDataParallel and torch.compile put before every name.
_PREFIXES = "module.", "_orig_mod."
_REMEDY = "Save it again with torch.save(model.state_dict(), path)."


class _Ignored:
    """Takes the place of a NumPy number, so that no file reaches NumPy's own unpickling."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


# Beside the weights, scripts keep their settings in a Namespace, and scores as NumPy numbers.
_NUMPY_NAMES = "numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"
_PLAIN_DATA: list[Any] = [argparse.Namespace, *((_Ignored, name) for name in _NUMPY_NAMES)]


def read_pickle(path: Path) -> State:
    content = _load(path)
    while isinstance(content, Mapping) and (inner := _wrapped(content)) is not None:
        content = inner
    if not isinstance(content, Mapping):
        raise CheckpointError(f"{path} holds a {type(content).__name__}, not a dict.", _REMEDY)
    for name, value in content.items():
        if not (isinstance(name, str) and _is_plain_tensor(value)):
            raise CheckpointError(f"{path} holds {name!r}, which is no named tensor.", _REMEDY)
    state = {
        name: (x.float() if x.is_floating_point() else x).detach().numpy()
        for name, x in content.items()
    }
    while state and (prefix := _shared_prefix(state)):
        state = {name.removeprefix(prefix): array for name, array in state.items()}
    return state


def _load(path: Path) -> Any:
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(_PLAIN_DATA):
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # A damaged pickle fails in many ways.
        if zipfile.is_zipfile(path) and "TorchScript" in str(error):
            raise CheckpointError(f"{path} is TorchScript, which is code.", _REMEDY) from None
        needed = re.search(r"GLOBAL ([\w.]+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and needed:
            cause = f"Loading {path} would run code ({needed[1]}), so it is refused."
            is_yolo = needed[1].startswith(("models.yolo.", "ultralytics."))
            raise CheckpointError(cause, SUPPORTED if is_yolo else _REMEDY) from None
        raise CheckpointError(
            f"{path} is not a whole file of PyTorch's weights.", f"Copy it again. Or: {_REMEDY}"
        ) from error


def _wrapped(content: Mapping[Any, Any]) -> Mapping[Any, Any] | None:
    return next((content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping)), None)


def _is_plain_tensor(value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and value.layout == torch.strided and not (value.is_quantized or value.is_meta)


def _shared_prefix(state: State) -> str | None:
    return next((p for p in _PREFIXES if all(name.startswith(p) for name in state)), None)
