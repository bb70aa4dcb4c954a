"""The `compare.*` settings."""

from dataclasses import dataclass
from pathlib import Path

from unitrain.errors import require

MAX_STEPS = 1000


@dataclass(frozen=True)
class CompareConfig:
    """The `compare.*` settings."""

    steps: int = 5
    """The length of the loss curve."""
    batch_size: int = 4
    """Samples in each step, in place of data.batch_size. Memory and disk grow with it."""
    record: Path | None = None
    """Keep all that side a computed in this file, for a=FILE on another machine.
    Without b=, nothing is compared."""

    def __post_init__(self) -> None:
        require(2 <= self.steps <= MAX_STEPS, "compare.steps", self.steps, f"2 to {MAX_STEPS}")
        require(self.batch_size >= 1, "compare.batch_size", self.batch_size, "1 or more")
