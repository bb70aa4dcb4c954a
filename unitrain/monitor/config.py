"""The `monitor.*` and `board.*` settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MonitorConfig:
    every: int = 32
    """Steps between events."""


@dataclass(frozen=True)
class BoardConfig:
    port: int | None = None
    """The viewer's port on loopback."""
