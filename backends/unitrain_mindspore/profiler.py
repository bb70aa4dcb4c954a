"""MindSpore's profiler: a timeline, and tables of time by operator."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mindspore import profiler

from unitrain.backend import Device
from unitrain.errors import BackendError

_CARDS = {"ascend": "NPU", "gpu": "GPU"}


@contextlib.contextmanager
def profiling(device: Device, folder: Path) -> Iterator[None]:
    kinds = filter(None, ("CPU", _CARDS.get(device.kind)))
    # It refuses a path with links or unusual characters, so it writes elsewhere first.
    with tempfile.TemporaryDirectory() as scratch:
        recorder = profiler.profile(
            activities=[getattr(profiler.ProfilerActivity, kind) for kind in kinds],
            on_trace_ready=profiler.tensorboard_trace_handler(str(Path(scratch).resolve())),
        )
        try:
            yield
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                recorder.stop()
        # It logs its own failures, and raises none.
        if not any(path.suffix in (".json", ".csv") for path in Path(scratch).rglob("*")):
            raise BackendError("MindSpore's profiler wrote nothing.", "Its log has the reason.")
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
