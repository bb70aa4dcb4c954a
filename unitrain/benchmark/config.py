"""The `benchmark.*` settings. They only judge, so they may change once the runs are made."""

from dataclasses import dataclass

from unitrain.errors import require


@dataclass(frozen=True)
class BenchmarkConfig:
    tolerance: float | None = None
    """The gap between two sides' means that always passes, in the metric's unit: 0.005 is half a
    point of top1. Unset: 1% of the first side's mean."""
    goal: float | None = None
    """The value that each side's mean must reach, such as 0.92 for top1. Unset: none."""
    maximize: str | None = None
    """A validation metric to judge in place of the task's own, if higher is better."""
    minimize: str | None = None
    """A validation metric to judge in place of the task's own, if lower is better."""

    def __post_init__(self) -> None:
        require((self.tolerance or 0) >= 0, "benchmark.tolerance", self.tolerance, "0 or more")
        both = f"{self.maximize}, and benchmark.minimize is {self.minimize}"
        require(not (self.maximize and self.minimize), "benchmark.maximize", both, "only one")
