"""The callbacks that every Trainer has, as its settings ask for them."""

from unitrain.monitor.config import MonitorConfig
from unitrain.train.callbacks import Callback
from unitrain.train.config import TrainConfig


def standard_callbacks(monitor: MonitorConfig, train: TrainConfig) -> list[Callback]:
    return []
