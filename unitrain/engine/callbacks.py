"""Hooks into the training loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from unitrain.backend import Backend
from unitrain.data import Batch, Dataset
from unitrain.engine.checkpoint import Progress
from unitrain.engine.config import CheckpointConfig, TrainConfig
from unitrain.errors import ConfigError
from unitrain.graph.function import Mode
from unitrain.nn import Module
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Array
from unitrain.optim import Optimizer, Schedule
from unitrain.tasks import Task


class TrainerView(Protocol):
    """What callbacks use of `Trainer`, which is in a higher layer."""

    model: Module
    optimizer: Optimizer
    task: Task
    schedule: Schedule
    backend: Backend
    mode: Mode
    seed: int
    config: TrainConfig
    checkpointing: CheckpointConfig

    def predict(self, batch: Batch) -> dict[str, Array]: ...
    def gradients(self, sampled: bool = False) -> dict[str, Array]: ...
    def graph(self) -> Graph | None: ...


@dataclass
class RunState:
    """What a callback may know of the run. It may set `stop` and `gradients_every` alone."""

    folder: Path
    backend: str
    device: str
    batch_size: int
    steps_per_epoch: int
    epochs: int
    progress: Progress
    trainer: TrainerView
    settings: Mapping[str, Any]
    """The content of config.yaml."""
    train_set: Dataset
    val_set: Dataset | None
    rank: int = 0
    world: int = 1
    """The number of processes that train together."""
    batch: Batch = field(default_factory=dict)
    """This process's rows of the latest step. Before the first step, those of step 1."""
    loading_seconds: float = 0.0
    """How long this process has waited for batches, in all its steps but the first."""
    step_seconds: float = 0.0
    """How long those steps took, that wait included."""
    timed_steps: int = 0
    gradients_every: int | None = None
    """Set it in `on_start`, and `trainer.gradients()` has those of every so many steps."""
    signals: Sequence[int] = ()
    """The signals that have asked the run to end. A slow callback should give way."""
    stop: bool = False
    """Checkpoint and end after the current step."""
    sampled_gradients_every: int | None = None
    """The monitor's request for samples of the gradients. `gradients_every` overrides it."""
    steps: int | None = None
    """The length of the run, if it is given in steps. Its last epoch may then be cut short."""
    timed_tokens: int = 0
    """This process's tokens in the timed steps, if the task counts them."""
    extended_from: int | None = None
    """The steps that the run was to have, if this process makes it longer."""

    @property
    def total_steps(self) -> int:
        """The length of the run in steps, however it was given."""
        return self.steps or self.epochs * self.steps_per_epoch

    def epoch_of(self, step: int) -> int:
        """Steps and epochs both count from 1."""
        return (step - 1) // self.steps_per_epoch + 1


class Callback:
    """Hooks into a training. Override any of them, and give it to the `Trainer` in `callbacks`.

    A `record` is the line that was just added to metrics.jsonl.
    """

    every_rank = False
    """On several cards, whether it is called in each process. Otherwise only rank 0 calls it."""

    def __init_subclass__(cls) -> None:
        hooks = [name for name in vars(Callback) if name.startswith("on_")]
        for name in vars(cls):
            if name.startswith("on_") and name not in hooks:
                raise ConfigError(
                    f"{cls.__name__}.{name} would never be called.",
                    f"The hooks are {', '.join(hooks)}.",
                )

    def state_dict(self) -> dict[str, Any]:
        """Return what checkpoints keep of this callback: plain data and NumPy arrays."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take that back when the run resumes, before `on_start`."""

    def on_start(self, run: RunState) -> None:
        """Called before the first step, once any checkpoint has been restored."""

    def on_step(self, run: RunState) -> None:
        """Called after each step is sent to the device, which may still be working on it."""

    def on_log(self, run: RunState, record: Mapping[str, Any]) -> None:
        """Called for each logged step."""

    def on_validation(self, run: RunState, record: Mapping[str, Any]) -> None:
        """Called after each validation."""

    def on_save(self, run: RunState, checkpoint: Path) -> None:
        """Called on rank 0 once a checkpoint is whole, and older ones have been dropped."""

    def on_finish(self, run: RunState, summary: Mapping[str, Any]) -> None:
        """Called once summary.json is written: at the end, or at a stop that can be resumed."""

    def on_end(self, run: RunState) -> None:
        """Called however the run ends, also on an error."""
