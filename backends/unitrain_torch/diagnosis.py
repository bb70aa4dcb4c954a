"""What PyTorch needs for cards: a CUDA build for NVIDIA's, and torch_npu on CANN for Ascend."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from unitrain.backend.diagnosis import Diagnosis, Finding, failure, ok, warning
from unitrain.backend.versions import framework_version

DEVICE_FILES = Path("/dev")
CUDA_REMEDY = "Install a CUDA build of torch, as PyTorch's installation guide says."
NPU_REMEDY = (
    "Install the torch-npu of PyTorch's version, and source CANN's set_env.sh before Python starts."
)
_DRIVER_FILES = {"gpu": "nvidiactl", "ascend": "davinci[0-9]*"}
_LISTERS = {"gpu": "nvidia-smi", "ascend": "npu-smi info"}


class TorchDiagnosis(Diagnosis):
    wheels = ("torch",)
    variables = (
        *("CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "PYTORCH_CUDA_ALLOC_CONF"),
        *("ASCEND_HOME_PATH", "ASCEND_RT_VISIBLE_DEVICES", "INF_NAN_MODE_ENABLE"),
    )

    def has_driver(self, kind: str) -> bool:
        return any(DEVICE_FILES.glob(_DRIVER_FILES[kind]))

    def check_toolkit(self, kind: str) -> Iterator[Finding]:
        if not self.has_driver(kind):
            yield warning(
                f"No driver for {kind} was found in /dev.",
                f"Install it, so that {_LISTERS[kind]} lists the cards. Pass them to a container.",
            )
        if kind == "ascend":
            if not os.environ.get("ASCEND_HOME_PATH"):
                yield failure("CANN is not set up: ASCEND_HOME_PATH is unset.", NPU_REMEDY)
            yield _check_torch_npu()

    def check_cards(self, kind: str) -> Iterator[Finding]:
        import torch

        cards = torch.cuda if kind == "gpu" else torch.npu
        yield ok(f"Visible cards: {cards.device_count()} ({cards.get_device_name()}).")
        if kind == "gpu":
            yield ok(
                f"Built with CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
            )


def _check_torch_npu() -> Finding:
    if importlib.util.find_spec("torch_npu") is None:
        return failure("torch_npu is not installed.", NPU_REMEDY)
    ours, theirs = framework_version("torch"), framework_version("torch_npu")
    if ours and theirs and ours.release[:2] != theirs.release[:2]:
        return failure(f"torch_npu {theirs} is not built for torch {ours}.", NPU_REMEDY)
    return ok(f"torch_npu {theirs or 'of unknown version'}")
