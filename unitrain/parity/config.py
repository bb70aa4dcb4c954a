"""The `compare.*` settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CompareConfig:
    steps: int = 5
    """The length of the loss curve."""
