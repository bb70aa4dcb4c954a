"""What the stream hands to a sink."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.data.images.thumbnails import Picture
from unitrain.monitor.config import MonitorConfig
from unitrain.monitor.events.histogram import Histogram
from unitrain.monitor.events.outline import Box

Measure = float | Histogram | Picture


class RunInfo(NamedTuple):
    folder: Path
    resumed_at: int
    hyperparameters: Mapping[str, bool | float | str]
    """By dotted key."""
    graph: list[Box]
    config: MonitorConfig = MonitorConfig()


class Sink(ABC):
    takes_bulky_events = True
    """Whether it shows histograms and images."""

    @abstractmethod
    def __init__(self, info: RunInfo) -> None: ...

    @abstractmethod
    def write(self, step: int, measures: Mapping[str, Measure]) -> None: ...

    def conclude(self, best: Mapping[str, float]) -> None:  # noqa: B027
        """Take the metrics of the best validation, at the end of the run."""

    def close(self, summary: Mapping[str, Any] | None) -> None:  # noqa: B027
        """Called however the run ends. After an error there is no summary."""
