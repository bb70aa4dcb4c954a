"""Running a trained model, from its run folder or from any exported file."""

from unitrain.inference.card import Card
from unitrain.inference.config import RuntimeConfig
from unitrain.inference.loading import load_artifact
from unitrain.inference.model import LoadedModel
from unitrain.inference.predictor import Box, Prediction, Predictor, Score

__all__ = [
    "Box",
    "Card",
    "LoadedModel",
    "Prediction",
    "Predictor",
    "RuntimeConfig",
    "Score",
    "load_artifact",
]
