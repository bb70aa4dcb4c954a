"""The machine: its system, its cores and the threads that a training would start."""

import contextlib
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from unitrain.backend.device import cpu_threads
from unitrain.backend.diagnosis import Finding, note, ok, warning

VARIABLES = ("OMP_NUM_THREADS", "OMP_WAIT_POLICY", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
CGROUP = Path("/sys/fs/cgroup")


def check_host() -> Iterator[Finding]:
    yield ok(platform.platform())
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    usable, threads = min(cores, _quota() or cores), cpu_threads()
    limit = f", of which the container may use {usable}" if usable < cores else ""
    text = f"CPU threads: {threads}. Cores: {cores}{limit}."
    setting = os.environ.get("OMP_NUM_THREADS")
    if setting is not None and setting != str(threads):
        yield warning(
            f"OMP_NUM_THREADS is {setting!r}, which is no count of threads.",
            f"Unset it, or export OMP_NUM_THREADS={usable}.",
        )
    elif threads > usable:
        remedy = f"Threads that share a core slow each other down: export OMP_NUM_THREADS={usable}."
        yield warning(text, remedy)
    elif threads < usable:
        yield note(text, f"To train on all of them, export OMP_NUM_THREADS={usable}.")
    else:
        yield ok(text)


def _quota() -> int | None:
    """Return the cores' worth of time that the container gets, under cgroup v2 or v1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None
