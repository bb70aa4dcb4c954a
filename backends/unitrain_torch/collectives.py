"""Joining the other processes of a training."""

import atexit
import datetime
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from unitrain.backend.launch import PATIENCE_SECONDS
from unitrain.ops.spec import Array
from unitrain_torch.state import download, upload

_LIBRARIES = {"cpu": "gloo", "cuda": "nccl", "npu": "hccl"}


def join(device: Any) -> Callable[[Array], Array]:
    if not dist.is_initialized():
        patience = datetime.timedelta(seconds=PATIENCE_SECONDS)
        dist.init_process_group(_LIBRARIES[device.type], timeout=patience)
        atexit.register(_leave)

    def total(array: Array) -> Array:
        tensor = upload(array, device)
        dist.all_reduce(tensor)
        return download(tensor)

    return total


def _leave() -> None:
    """A group that outlives the interpreter can abort the process. A script may have ended it."""
    if dist.is_initialized():
        dist.destroy_process_group()
