"""What loading a classifier checks, whichever library it is from."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from unitrain.errors import CheckpointError, ConfigError, UnitrainError
from unitrain.models.formats.renaming import State
from unitrain.ops.spec import Array, Shape

_SHOWN = 5


def tensors_of(state: State) -> dict[str, Any]:
    return {name: _tensor_of(np.asarray(x)) for name, x in state.items()}


def require_no_faults(faults: Mapping[str, Collection[str]], source: str) -> None:
    """`faults` has the names of weights, by what is wrong with them."""
    lines = [f"  {len(names)} {kind}: {_some(names)}" for kind, names in faults.items() if names]
    if lines:
        raise CheckpointError(
            "\n".join([f"The weights of {source} do not fit its config.json.", *lines]),
            "Put the config.json that belongs to the weights beside them.",
        )


@contextlib.contextmanager
def building(library: str, source: str) -> Iterator[None]:
    """The libraries raise errors of any type for a config that they cannot follow."""
    try:
        yield
    except UnitrainError:
        raise
    except Exception as error:
        raise CheckpointError(
            f"{library} cannot build {source}: {_brief(error)}",
            f"Check that its config.json belongs to the weights, or upgrade {library}.",
        ) from error


def require_input_shape(model: Any, shape: Shape, source: str) -> None:
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, *shape))
    except Exception as error:
        raise ConfigError(
            f"{source} does not take images of shape {shape}: {_brief(error)}",
            "Leave data.size, data.width and data.channels out, or set them as it was trained.",
        ) from error


def _tensor_of(array: Array) -> Any:
    """A copy, with floats of any width as float32."""
    return torch.from_numpy(np.array(array, None if array.dtype.kind in "biu" else np.float32))


def _some(names: Collection[str]) -> str:
    return "; ".join([*sorted(names)[:_SHOWN], *["..."] * (len(names) > _SHOWN)])


def _brief(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, KeyError):
        text = f"it does not know {text}."
    return text if len(text) <= 300 else f"{text[:297]}..."
