"""Kinds of problem: how samples, a model's outputs, a loss and metrics fit together."""

from unitrain.detection.anchors import fit_anchors
from unitrain.detection.config import DetectionConfig
from unitrain.tasks.classification import Classification
from unitrain.tasks.detection import Detection
from unitrain.tasks.supervised import Supervised
from unitrain.tasks.task import Task

__all__ = ["Classification", "Detection", "DetectionConfig", "Supervised", "Task", "fit_anchors"]
