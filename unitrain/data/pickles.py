"""Reading a pickle of plain values and numeric arrays, with no way for it to run code.

A pickle runs code by naming a function. Here the few names that NumPy writes give placeholders
that only record their arguments, and any other name is refused.
"""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unitrain.errors import DataError


def read_pickled_dict(path: Path) -> dict[str, Any]:
    """Return the dict in a file. Strings that Python 2 wrote come back as `str`."""
    try:
        with path.open("rb") as file:
            content = _Unpickler(file, encoding="latin1").load()
        return {_plain(key): _plain(value) for key, value in content.items()}
    except Exception as error:  # A damaged pickle raises almost any type.
        raise DataError(
            f"{path} is not a pickle of plain data: {error}.",
            "Download the dataset again from its publisher.",
        ) from error


class _Call:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DType(_Call):
    def value(self) -> np.dtype[Any]:
        code = self.state[1] + self.arguments[0]
        if not re.fullmatch(r"[<>|=][iuf][1248]", code):
            raise pickle.UnpicklingError(f"it has an array of type {code}")
        dtype: np.dtype[Any] = np.dtype(code)
        return dtype


class _Array(_Call):
    def value(self) -> NDArray[Any]:
        if hasattr(self, "state"):
            _, shape, dtype, is_fortran, content = self.state
            order: Any = "F" if is_fortran else "C"
        else:  # Protocol 5
            content, dtype, shape, order = self.arguments
        if isinstance(content, str):
            content = content.encode("latin1")
        return np.frombuffer(content, dtype.value()).reshape(shape, order=order)


def _latin1(text: str, encoding: str) -> bytes:
    """How protocol 2 spells bytes."""
    return text.encode("latin1")


_PLACEHOLDERS = {
    "numpy.dtype": _DType,
    "numpy.ndarray": _Call,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": _Array,
    "_codecs.encode": _latin1,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # NumPy 2 renamed its core.
        if placeholder := _PLACEHOLDERS.get(f"{module}.{name}".replace("._core.", ".core.")):
            return placeholder
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _plain(value: Any) -> Any:
    if isinstance(value, _Array):
        return value.value()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode("latin1") if isinstance(value, bytes) else value
