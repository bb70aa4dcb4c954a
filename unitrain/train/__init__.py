"""Training, validation, checkpoints and the run folder."""

from unitrain.engine.callbacks import Callback, RunState
from unitrain.engine.config import CheckpointConfig, TrainConfig
from unitrain.engine.step import Outcome, TrainStep
from unitrain.train.trainer import Trainer
from unitrain.utils.signals import Interrupted

__all__ = [
    "Callback",
    "CheckpointConfig",
    "Interrupted",
    "Outcome",
    "RunState",
    "TrainConfig",
    "TrainStep",
    "Trainer",
]
