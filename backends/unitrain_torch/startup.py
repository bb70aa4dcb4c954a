"""Setting PyTorch up for a device. For the CPU nothing is set: users' code shares the process."""

import os
from typing import Any

import torch

from unitrain.backend import Device
from unitrain.errors import BackendError
from unitrain_torch.diagnosis import CUDA_REMEDY, NPU_REMEDY

_TYPES = {"gpu": "cuda", "ascend": "npu"}


def select_device(device: Device) -> Any:
    """Make a card the current one of its kind, and return the `torch.device`."""
    if device.kind == "cpu":
        return torch.device("cpu")
    _require_support(device.kind)
    cards = torch.get_device_module(_TYPES[device.kind])
    index, count = device.index, cards.device_count()
    if index is None and "LOCAL_RANK" in os.environ:
        index = int(os.environ["LOCAL_RANK"])
    if (index or 0) >= count:
        raise BackendError(
            f"PyTorch cannot use {Device(device.kind, index)}: it sees {count} such cards.",
            "Check the driver and which cards are visible, or use device=cpu.",
        )
    selected = torch.device(_TYPES[device.kind], cards.current_device() if index is None else index)
    cards.set_device(selected)
    return selected


def _require_support(kind: str) -> None:
    if kind == "gpu":
        if not torch.backends.cuda.is_built():
            raise BackendError("This build of PyTorch has no support for gpu.", CUDA_REMEDY)
        return
    try:
        # It registers the device type, its kernels and hccl.
        import torch_npu  # noqa: F401
    except (ImportError, OSError) as error:
        raise BackendError(f"torch_npu cannot be imported: {error}", NPU_REMEDY) from error
