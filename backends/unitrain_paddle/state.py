"""Where variables live on the device, in each of the two modes."""

from typing import Any

import numpy as np
import paddle

from unitrain.backend import Slot
from unitrain.ops.spec import Array
from unitrain.utils.lazy_tensor import BFLOAT16


def _for_paddle(array: Array) -> Array:
    """Paddle has no uint16, and takes and gives that NumPy type for bfloat16."""
    return array.view(np.uint16) if array.dtype == BFLOAT16 else array


def _from_paddle(array: Array) -> Array:
    return array.view(BFLOAT16) if array.dtype == np.uint16 else array


def download(tensor: Any) -> Array:
    return _from_paddle(np.array(tensor.numpy()))


class TensorSlot(Slot):
    def __init__(self, array: Array) -> None:
        self.write(array)

    def read(self) -> Array:
        return _from_paddle(self.handle.numpy())

    def write(self, array: Array) -> None:
        self.handle = paddle.to_tensor(_for_paddle(array))


class ScopeSlot(Slot):
    """A variable of the scope that all programs of one compiler share. The handle is its name."""

    def __init__(self, scope: Any, place: Any, name: str, array: Array) -> None:
        self.handle = name
        self._scope = scope
        self._place = place
        self.write(array)

    def read(self) -> Array:
        tensor = self._scope.find_var(self.handle).get_tensor()
        # That is a copy as a rule, and a second one of a large weight would raise a run's peak.
        array = np.asarray(tensor)
        return _from_paddle(array.copy() if array.ctypes.data == tensor._ptr() else array)

    def write(self, array: Array) -> None:
        self._scope.var(self.handle).get_tensor().set(_for_paddle(array), self._place)

    def __del__(self) -> None:
        self._scope.erase([self.handle])
