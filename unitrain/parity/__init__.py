"""Showing that two backends agree, or naming the first place where they do not."""

from unitrain.parity.comparison import compare, compare_recording, record
from unitrain.parity.config import CompareConfig
from unitrain.parity.judge import Finding
from unitrain.parity.report import ComparisonReport

Report = ComparisonReport

__all__ = [
    "CompareConfig",
    "ComparisonReport",
    "Finding",
    "Report",
    "compare",
    "compare_recording",
    "record",
]
