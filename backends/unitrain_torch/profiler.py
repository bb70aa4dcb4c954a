"""PyTorch's profiler: a Chrome trace, and its table of time by operator. Ascend has its own."""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from torch import profiler

from unitrain.backend import Device


def profiling(device: Device, folder: Path) -> AbstractContextManager[None]:
    folder.mkdir(parents=True, exist_ok=True)
    return _on_ascend(folder) if device.kind == "ascend" else _on_cpu_or_gpu(device, folder)


@contextlib.contextmanager
def _on_cpu_or_gpu(device: Device, folder: Path) -> Iterator[None]:
    on_gpu = device.kind == "gpu"
    activities = [profiler.ProfilerActivity.CPU, *[profiler.ProfilerActivity.CUDA] * on_gpu]
    # Without `acc_events` it warns that it keeps only one cycle's events.
    recorder = profiler.profile(activities=activities, acc_events=True)
    recorder.start()
    try:
        yield
    finally:
        recorder.stop()
        recorder.export_chrome_trace(str(folder / "trace.json"))
        order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
        (folder / "summary.txt").write_text(recorder.key_averages().table(order), encoding="utf-8")


@contextlib.contextmanager
def _on_ascend(folder: Path) -> Iterator[None]:
    from torch_npu import profiler as ascend

    activities = [ascend.ProfilerActivity.CPU, ascend.ProfilerActivity.NPU]
    handler = ascend.tensorboard_trace_handler(str(folder))
    with ascend.profile(activities=activities, on_trace_ready=handler):
        yield
