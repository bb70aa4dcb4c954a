"""Joining the other processes of a training."""

import contextlib
import io
import os
from collections.abc import Callable

import numpy as np
import paddle

from unitrain.backend import Device
from unitrain.backend.launch import PATIENCE_SECONDS
from unitrain.ops.spec import Array
from unitrain.utils.network import interface_with

_LIBRARIES = {"xpu": "bkcl", "gpu": "nccl", "cpu": "gloo"}


def join(device: Device) -> Callable[[Array], Array]:
    if not paddle.distributed.is_initialized():
        os.environ["PADDLE_DISTRI_BACKEND"] = _LIBRARIES.get(device.kind, "xccl")
        # These reach nccl and bkcl. Paddle has no setting for gloo, whose collectives wait 30 s,
        # nor for the 15 minutes in which the ranks must meet.
        os.environ.setdefault("PADDLE_PG_TIMEOUT", str(1000 * PATIENCE_SECONDS))
        os.environ.setdefault("BKCL_TIMEOUT", str(PATIENCE_SECONDS))
        # Gloo would take the address that the host's name resolves to, often a loopback one.
        address = os.environ.get("PADDLE_CURRENT_ENDPOINT", "").partition(":")[0]
        if interface := interface_with(address):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        # It lists the flags that differ from their defaults, of which Paddle itself sets one.
        with contextlib.redirect_stderr(io.StringIO()):
            paddle.distributed.init_parallel_env()
    return _sum


def _sum(array: Array) -> Array:
    tensor = paddle.to_tensor(array)
    paddle.distributed.all_reduce(tensor)
    return np.array(tensor.numpy())
