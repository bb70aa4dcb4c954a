"""Paddle's profiler: a Chrome trace, and its tables of time by operator."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

from paddle import profiler

from unitrain.backend import Device


@contextlib.contextmanager
def profiling(device: Device, folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    # With no targets named, it records the host and every kind of card that the build supports.
    targets = [profiler.ProfilerTarget.CPU] if device.kind == "cpu" else None
    # The default handler would write into the current folder.
    recorder = profiler.Profiler(targets=targets, on_trace_ready=lambda _: None)
    recorder.start()
    try:
        yield
    finally:
        with contextlib.redirect_stdout(io.StringIO()) as tables:
            recorder.stop()
            recorder.export(str(folder / "trace.json"))
            recorder.summary()
        (folder / "summary.txt").write_text(tables.getvalue(), encoding="utf-8")
