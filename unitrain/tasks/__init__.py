"""Kinds of problem: how samples, a model's outputs, a loss and metrics fit together."""

from unitrain.tasks.class_weights import balanced_weights
from unitrain.tasks.classification.task import Classification
from unitrain.tasks.detection.anchors import fit_anchors
from unitrain.tasks.detection.config import DetectionConfig
from unitrain.tasks.detection.task import Detection
from unitrain.tasks.language_model.task import LanguageModel
from unitrain.tasks.multi_label.task import MultiLabelClassification
from unitrain.tasks.predictions import PredictInput, Prediction, Predictions, PredictOptions
from unitrain.tasks.registry import register_task
from unitrain.tasks.segmentation.config import SegmentationConfig
from unitrain.tasks.segmentation.task import Segmentation
from unitrain.tasks.supervised.task import Supervised
from unitrain.tasks.task import Task
from unitrain.tasks.text_classification.task import TextClassification

__all__ = [
    "Classification",
    "Detection",
    "DetectionConfig",
    "LanguageModel",
    "MultiLabelClassification",
    "PredictInput",
    "PredictOptions",
    "Prediction",
    "Predictions",
    "Segmentation",
    "SegmentationConfig",
    "Supervised",
    "Task",
    "TextClassification",
    "balanced_weights",
    "fit_anchors",
    "register_task",
]
