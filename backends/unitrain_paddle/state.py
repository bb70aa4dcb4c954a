"""Where variables live on the device, in each of the two modes."""

from typing import Any

import numpy as np
import paddle

from unitrain.backend import Slot
from unitrain.ops.spec import Array


class TensorSlot(Slot):
    def __init__(self, array: Array) -> None:
        self.handle = paddle.to_tensor(array)

    def read(self) -> Array:
        return np.array(self.handle.numpy())

    def write(self, array: Array) -> None:
        self.handle = paddle.to_tensor(array)


class ScopeSlot(Slot):
    """A variable of the scope that all programs of one compiler share. The handle is its name."""

    def __init__(self, scope: Any, place: Any, name: str, array: Array) -> None:
        self.handle = name
        self._scope = scope
        self._place = place
        self.write(array)

    def read(self) -> Array:
        return np.array(self._scope.find_var(self.handle).get_tensor())

    def write(self, array: Array) -> None:
        self._scope.var(self.handle).get_tensor().set(array, self._place)

    def __del__(self) -> None:
        self._scope.erase([self.handle])
