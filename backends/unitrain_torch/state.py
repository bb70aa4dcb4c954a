"""Moving arrays to and from the device, and where variables live on it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from unitrain.backend import Lowerings, Runtime, Slot
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Array
from unitrain.utils.lazy_tensor import BFLOAT16


@contextlib.contextmanager
def raising_memory_error() -> Iterator[None]:
    """PyTorch reports a lack of memory as a `RuntimeError`, which callers would take for a bug."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise MemoryError(str(error)) from error
        raise


def on_host(array: Array) -> Handle:
    """Copy the array, since its owner may change it later."""
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    if array.dtype == BFLOAT16:
        return on_host(array.view(np.int16)).view(torch.bfloat16)
    # Inside the caller's inference mode, the tensor could never take part in a gradient.
    with torch.inference_mode(False):
        return torch.tensor(array, device="cpu").contiguous()


@raising_memory_error()
def upload(array: Array, device: Any) -> Handle:
    if device.type == "cpu":
        return on_host(array)
    # From memory that is not pinned, the copy would wait for all that the card has yet to do.
    with torch.inference_mode(False):
        return on_host(array).pin_memory().to(device, non_blocking=True)


def download(tensor: Handle) -> Array:
    if tensor.dtype == torch.bfloat16:
        return download(tensor.detach().view(torch.int16)).view(BFLOAT16)
    return np.array(tensor.numpy(force=True), order="C")


class TensorSlot(Slot):
    def __init__(self, array: Array, device: Any) -> None:
        with raising_memory_error(), torch.inference_mode(False):
            self.handle = on_host(array).to(device)

    def read(self) -> Array:
        return download(self.handle)

    def write(self, array: Array) -> None:
        # In place, since compiled programs hold the tensor.
        self.handle.copy_(on_host(array))


class TorchRuntime(Runtime):
    """What the two modes share."""

    def __init__(self, lowerings: Lowerings, device: Any) -> None:
        self._lowerings = lowerings
        self._device = device
        self.runs_ahead = device.type != "cpu"
        self.largest_flat_update = np.inf if self.runs_ahead else 0

    def fuses(self, call: Call) -> bool:
        return self._lowerings.fuses(call)

    def allocate(self, array: Array) -> Slot:
        return TensorSlot(array, self._device)

    def read(self, handle: Handle) -> Array:
        return download(handle)
