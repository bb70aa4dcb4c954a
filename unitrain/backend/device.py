"""Naming the hardware that a backend runs on."""

from __future__ import annotations

import os
from dataclasses import dataclass

from unitrain.errors import ConfigError


@dataclass(frozen=True)
class Device:
    """A kind of hardware, such as cpu, gpu, ascend or xpu, and optionally one card of it."""

    kind: str = "cpu"
    index: int | None = None
    """Which card. None leaves the choice to the framework and its launcher."""

    @classmethod
    def parse(cls, text: str) -> Device:
        """Read `cpu`, `ascend` or `xpu:1`."""
        kind, colon, index = text.lower().partition(":")
        if colon and not index.isdecimal():
            raise ConfigError(f"{text!r} names no device.", "Write it as cpu, xpu or xpu:1.")
        if colon and kind == "cpu":
            raise ConfigError(f"{text!r} names no device: the CPU has no number.", "Write cpu.")
        return cls(kind, int(index) if colon else None)

    def __str__(self) -> str:
        return self.kind if self.index is None else f"{self.kind}:{self.index}"


def cpu_threads() -> int:
    """Return `OMP_NUM_THREADS` if it is set, else the number of cores that this process may use."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    if wanted.isdecimal() and int(wanted) > 0:
        return int(wanted)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
