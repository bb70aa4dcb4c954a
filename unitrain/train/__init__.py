"""Training, validation, checkpoints and the run folder."""

from unitrain.train.callbacks import Callback, RunState
from unitrain.train.config import CheckpointConfig, TrainConfig
from unitrain.train.signals import Interrupted
from unitrain.train.step import Outcome, TrainStep
from unitrain.train.trainer import Trainer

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
