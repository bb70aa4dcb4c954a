"""Keeping frozen weights in bfloat16, which halves their memory."""

from typing import TypeVar

from unitrain.errors import require
from unitrain.nn.module import Module

M = TypeVar("M", bound=Module)
_FLOATS = ("float32", "bfloat16")


def cast_frozen(model: M, dtype: str) -> M:
    """Convert the frozen parameters to `dtype`, one at a time. Buffers stay as they are.

    A parameter that has no value yet is converted when it is initialised or loaded.
    """
    require(dtype in _FLOATS, "The type of frozen weights", repr(dtype), " or ".join(_FLOATS))
    for parameter in model.parameters().values():
        if not parameter.trainable and parameter.dtype in _FLOATS:
            parameter.convert(dtype)
    return model
