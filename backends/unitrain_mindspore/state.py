"""Moving arrays to and from the device."""

import functools
import itertools

import mindspore as ms
import numpy as np

from unitrain.backend import Runtime, Slot
from unitrain.ops.interpreter import Handle
from unitrain.ops.spec import Array
from unitrain.utils.lazy_tensor import BFLOAT16
from unitrain_mindspore.chip import Chip

# The parameters of one Cell must have distinct names.
_numbers = itertools.count()


@functools.cache
def has_bfloat16() -> bool:
    """Any other device cannot even gather or copy that type, so it holds the bits as uint16."""
    kind = ms.get_current_device().device_target.lower()
    return "bfloat16" in Chip.detect(kind).half_precisions


def upload(array: Array) -> Handle:
    if array.dtype == BFLOAT16 and not has_bfloat16():
        array = array.view(np.uint16)
    return ms.Tensor(array)


def download(tensor: Handle) -> Array:
    # On CPU, asnumpy shares the tensor's memory.
    array = np.array(tensor.asnumpy())
    return array.view(BFLOAT16) if tensor.dtype in (ms.bfloat16, ms.uint16) else array


class ParameterSlot(Slot):
    def __init__(self, array: Array, name: str | None = None) -> None:
        name = name or f"state_{next(_numbers)}"
        self.handle = ms.Parameter(upload(array.copy()), name=name, requires_grad=False)

    def read(self) -> Array:
        return download(self.handle)

    def borrow(self) -> Array:
        return np.asarray(self.handle.asnumpy()) if self.handle.dtype == ms.float32 else self.read()

    def write(self, array: Array) -> None:
        # After set_data, a graph that has already run would go on with the old memory.
        if ms.get_current_device().device_target == "GPU":
            # copy_ is documented for Ascend and the CPU only.
            ms.ops.assign(self.handle, upload(array.copy()))
        else:
            self.handle.copy_(upload(array.copy()))


class MindSporeRuntime(Runtime):
    def allocate(self, array: Array) -> Slot:
        return ParameterSlot(array)

    def read(self, handle: Handle) -> Array:
        return download(handle)
