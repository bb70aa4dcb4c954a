"""Importing MindSpore quietly, and setting it up for a device."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from unitrain.backend import Device
from unitrain.backend.versions import framework_version
from unitrain.distributed.placement import Placement
from unitrain.errors import BackendError
from unitrain_mindspore.diagnosis import check_cann, remedy_for_missing

log = logging.getLogger("unitrain.backend")

_TARGETS = {"cpu": "CPU", "gpu": "GPU", "ascend": "Ascend"}
_PROTOBUF = "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"


@contextlib.contextmanager
def errors_only() -> Iterator[None]:
    """The parts of MindSpore that are loaded here log errors only, unless `GLOG_v` is set."""
    if "GLOG_v" in os.environ:
        yield
        return
    os.environ["GLOG_v"] = "3"  # noqa: SIM112
    try:
        yield
    finally:
        # To Paddle, here or in a child process, the same setting means verbose.
        del os.environ["GLOG_v"]  # noqa: SIM112


def _require_readable_protos() -> None:
    """Before 2.10, MindSpore's generated modules fail on protobuf's compiled implementation.

    MindSpore selects the one in Python, but that is too late once protobuf is loaded.
    """
    loaded = sys.modules.get("google.protobuf.internal.api_implementation")
    if (loaded.Type() if loaded else os.environ.get(_PROTOBUF)) != "upb":
        return
    version = framework_version("mindspore")
    if version is not None and version.release < (2, 10):
        raise BackendError(
            f"MindSpore {version} cannot be loaded beside the compiled protobuf, which packages "
            "such as onnx and tensorboard import.",
            f'Call unitrain.load_backend("mindspore") before them, or export {_PROTOBUF}=python.',
        )


def import_framework() -> None:
    _require_readable_protos()
    with errors_only():
        import mindspore as ms

        # The Python half reads the variable when it is first used.
        ms.log.get_level()


def select_device(device: Device) -> None:
    import mindspore as ms

    if device.kind != "cpu" and not getattr(ms.device_context, device.kind).is_available():
        raise BackendError(
            f"MindSpore finds no {_TARGETS[device.kind]} device.",
            f"{remedy_for_missing(device.kind)} To do without one, use device=cpu.",
        )
    # MindSpore's own warnings about CANN are among those that we hide.
    for finding in check_cann() if device.kind == "ascend" else ():
        if finding.level == "FAILED":
            log.warning("%s %s", finding.text, finding.remedy)
    index, placement = device.index, Placement.from_environment()
    # msrun hands out the cards itself. Under a rank table, every process would take card 0.
    if index is None and device.kind == "ascend" and "MS_ROLE" not in os.environ:
        index = placement.local_rank or None
    try:
        ms.set_device(_TARGETS[device.kind], index)
    except RuntimeError as error:
        # Once the caller's own code has run an op, even the device in use cannot be set.
        if index is not None or "has been initialized" not in str(error):
            raise BackendError(
                f"MindSpore cannot use {device}: {str(error).strip().splitlines()[0]}",
                "Check the card's number, and call load_backend before other MindSpore code.",
            ) from error
    if device.kind == "cpu":
        # Otherwise graphs run in the background, and waiting for them spins on a core that they
        # need: a step takes twice as long on two cores, and up to ten times on one.
        os.environ.setdefault("MS_DEV_JIT_PIPELINE", "0")
