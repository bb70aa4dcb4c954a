"""Optimizers and learning-rate schedules."""

from unitrain.optim.optimizers import SGD, Adam, AdamW, Momentum, Nesterov, Optimizer
from unitrain.optim.schedules import Constant, Cosine, OneCycle, Schedule, Step

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Constant",
    "Cosine",
    "Momentum",
    "Nesterov",
    "OneCycle",
    "Optimizer",
    "Schedule",
    "Step",
]
