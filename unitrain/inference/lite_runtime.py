"""Running a .ms file with MindSpore Lite, in a child process.

Lite's wheels are built for few Python versions and bring their own copies of MindSpore's
libraries, so it usually lives in an environment of its own.
"""

import contextlib
import pickle
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from unitrain.backend import Device, Exported
from unitrain.errors import BackendError
from unitrain.inference.sidecar import read_sidecar
from unitrain.ops.spec import Array

DOWNLOAD_PAGE = "https://www.mindspore.cn/lite/docs/en/master/use/downloads.html"

_WORKER = Path(__file__).with_name("lite_worker.py")
# The highest that Python 3.7 reads.
_PICKLE_PROTOCOL = 4


def load_lite(path: Path, device: Device, python: Path | None) -> Exported:
    if device.kind != "cpu":
        raise BackendError("unitrain runs .ms files on the CPU only.", "Use device=cpu.")
    metadata = read_sidecar(path)
    require_lite_runtime(python)
    return Exported(metadata, _Worker(path, python))


def require_lite_runtime(python: Path | None) -> None:
    command = [python or sys.executable, "-c", "import mindspore_lite"]
    with contextlib.suppress(OSError):
        if subprocess.run(command, capture_output=True, check=False).returncode == 0:
            return
    raise BackendError(
        f"Running a .ms file needs mindspore_lite, which {command[0]} cannot import.",
        f"Install its wheel from {DOWNLOAD_PAGE} in an environment of its own, "
        "and set runtime.lite_python to that environment's python.",
    )


class _Worker:
    """Arrays cross as plain tuples, because the two sides may have different NumPy versions."""

    def __init__(self, path: Path, python: Path | None) -> None:
        self._path = path
        resources = contextlib.ExitStack()
        weakref.finalize(self, resources.close)
        self._log = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # Leaving the context closes its input, which ends the worker.
        self._process = resources.enter_context(
            subprocess.Popen(
                [python or sys.executable, _WORKER, path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )
        )
        self._receive()

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        assert self._process.stdin is not None
        request = [(x.tobytes(), x.dtype.name, x.shape) for x in inputs.values()]
        pickle.dump(request, self._process.stdin, _PICKLE_PROTOCOL)
        self._process.stdin.flush()
        return self._receive()

    def _receive(self) -> list[Array]:
        assert self._process.stdout is not None
        try:
            reply = pickle.load(self._process.stdout)
        except EOFError:
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").splitlines()
            # Lite's first error is the cause, and the rest follow from it.
            reason = next((line for line in lines if "[ERROR]" in line), "".join(lines[-1:]))
            raise BackendError(
                f"MindSpore Lite cannot run {self._path.name}: {reason}",
                "Use a mindspore_lite of the same version as the converter.",
            ) from None
        return [np.frombuffer(content, dtype).reshape(shape) for content, dtype, shape in reply]
