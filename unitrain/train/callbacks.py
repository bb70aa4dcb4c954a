"""Hooks into the training loop."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unitrain.errors import ConfigError
from unitrain.train.checkpoint import Progress


@dataclass
class RunState:
    """What a callback may know of the run. It may set `stop`, and should change nothing else."""

    folder: Path
    backend: str
    device: str
    batch_size: int
    steps_per_epoch: int
    epochs: int
    progress: Progress
    stop: bool = False
    """Checkpoint and end after the current step."""

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def epoch_of(self, step: int) -> int:
        """Steps and epochs both count from 1."""
        return (step - 1) // self.steps_per_epoch + 1


class Callback:
    """Override any of these. A `record` is the line that was just added to metrics.jsonl."""

    def __init_subclass__(cls) -> None:
        hooks = [name for name in vars(Callback) if name.startswith("on_")]
        for name in vars(cls):
            if name.startswith("on_") and name not in hooks:
                raise ConfigError(
                    f"{cls.__name__}.{name} would never be called.",
                    f"The hooks are {', '.join(hooks)}.",
                )

    def on_start(self, run: RunState) -> None:
        """Called before the first step, once any checkpoint has been restored."""

    def on_step(self, run: RunState) -> None:
        """Called after each step is sent to the device, which may still be working on it."""

    def on_log(self, run: RunState, record: Mapping[str, Any]) -> None:
        """Called for each logged step."""

    def on_validation(self, run: RunState, record: Mapping[str, Any]) -> None:
        """Called after each validation."""

    def on_end(self, run: RunState) -> None:
        """Called however the run ends, also on an error."""
