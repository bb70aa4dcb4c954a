"""Importing Paddle without its side effects, and setting it up for a device."""

import logging
import os
import signal
import sys
import threading
import warnings
from typing import Any

from unitrain.backend import Device
from unitrain.backend.device import cpu_threads
from unitrain.backend.tuning import SWITCH
from unitrain.errors import BackendError
from unitrain.utils.allocator import keep_freed_memory
from unitrain.utils.system import system_value

_WHEELS = {"gpu": "paddlepaddle-gpu", "xpu": "paddlepaddle-xpu"}


def import_framework() -> None:
    """Import Paddle, and undo what that does to logging, SIGTERM and `OMP_NUM_THREADS`."""
    # Paddle 3.2 says this of plain calls such as paddle.max, to those who port from PyTorch.
    warnings.filterwarnings("ignore", r"\s*Non compatible API", module="paddle")
    if "paddle" in sys.modules:
        return
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # Paddle prints a warning if the variable is above 1, and sets it to 1 if it is unset.
    threads = os.environ.pop("OMP_NUM_THREADS", None)
    os.environ.setdefault("GLOG_minloglevel", "2")
    if "torch" in sys.modules:
        # oneDNN then runs on PyTorch's OpenMP, and MKL on Paddle's. The idle threads of the latter
        # would spin for 200 ms after each matmul, and slow a ResNet's step down by 40%.
        os.environ.setdefault("KMP_BLOCKTIME", "1")
    if os.environ.get(SWITCH) != "0" and _is_amd_with_avx2():
        # Paddle ships MKL 2019, which gives any processor but Intel's its SSE2 kernels. This
        # selects those for AVX2, whose matmuls are three times as fast.
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No ccache found")
            import paddle  # noqa: F401
    finally:
        os.environ.pop("OMP_NUM_THREADS", None)
        if threads is not None:
            os.environ["OMP_NUM_THREADS"] = threads
    root.setLevel(level)
    root.handlers[:] = handlers
    if on_sigterm is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)


def _is_amd_with_avx2() -> bool:
    flags = (system_value("cpuinfo", "flags") or "").split()
    return system_value("cpuinfo", "vendor_id") == "AuthenticAMD" and {"avx2", "fma"} <= {*flags}


def select_device(device: Device) -> Any:
    """Make `device` Paddle's default, and return its place."""
    import paddle

    if device.kind == "cpu":
        # Paddle starts with one thread, and no flag or public call changes that.
        paddle.base.core.set_num_threads(cpu_threads())
        # Paddle takes each tensor from malloc. Fresh pages would take up to half of a step.
        keep_freed_memory()
        return paddle.set_device("cpu")
    if device.kind == "custom":
        return _select_custom_device(device)
    built = (
        paddle.is_compiled_with_xpu() if device.kind == "xpu" else paddle.is_compiled_with_cuda()
    )
    if not built:
        raise BackendError(
            f"This build of Paddle has no support for {device.kind}.",
            f"Replace paddlepaddle with {_WHEELS[device.kind]}, or use device=cpu.",
        )
    try:
        return paddle.set_device(str(device))
    except (ValueError, RuntimeError, OSError) as error:
        raise BackendError(
            f"Paddle cannot use {device}: {str(error).strip().splitlines()[0]}",
            "Check the driver and which cards are visible, or use device=cpu.",
        ) from error


def _select_custom_device(device: Device) -> Any:
    """Other vendors' cards come as plug-ins, of which Paddle can train on one at a time."""
    import paddle

    kinds = paddle.device.get_all_custom_device_type()
    if not kinds:
        raise BackendError(
            "Paddle finds no plug-in for a custom device.",
            "Install the vendor's plug-in, or name its folder in CUSTOM_DEVICE_ROOT.",
        )
    return paddle.set_device(str(Device(kinds[0], device.index)))


def half_precisions() -> tuple[str, ...]:
    """Ask for the selected card, since not every generation has bfloat16."""
    import paddle

    checks = {
        "float16": paddle.amp.is_float16_supported,
        "bfloat16": paddle.amp.is_bfloat16_supported,
    }
    return tuple(name for name, is_supported in checks.items() if is_supported())
