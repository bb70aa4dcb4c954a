"""The `multi_label.*` settings."""

from dataclasses import dataclass

from unitrain.errors import require


@dataclass(frozen=True)
class MultiLabelConfig:
    threshold: float = 0.5
    """An image gets each label whose probability is at least this, in predict and for F1."""

    def __post_init__(self) -> None:
        require(0 < self.threshold < 1, "multi_label.threshold", self.threshold, "between 0 and 1")
