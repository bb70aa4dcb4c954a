"""Optimizers and learning-rate schedules."""

from unitrain.optim.optimizers import SGD, Adam, AdamW, Momentum, Nesterov, Optimizer
from unitrain.optim.plateau import Plateau, PlateauState
from unitrain.optim.schedules import Constant, Cosine, Linear, OneCycle, Schedule, Step

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Constant",
    "Cosine",
    "Linear",
    "Momentum",
    "Nesterov",
    "OneCycle",
    "Optimizer",
    "Plateau",
    "PlateauState",
    "Schedule",
    "Step",
]
