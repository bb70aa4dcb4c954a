"""Kinds of problem: how samples, a model's outputs, a loss and metrics fit together."""

from unitrain.tasks.classification import Classification
from unitrain.tasks.supervised import Supervised
from unitrain.tasks.task import Task

__all__ = ["Classification", "Supervised", "Task"]
