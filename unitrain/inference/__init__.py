"""Running a trained model, from its run folder or from any exported file."""

from unitrain.inference.config import RuntimeConfig
from unitrain.inference.generation import Completion, Generator
from unitrain.inference.generation_config import GenerateConfig
from unitrain.inference.loading import load_artifact
from unitrain.inference.metadata import ExportMetadata
from unitrain.inference.model import LoadedModel
from unitrain.inference.predictor import Predictor
from unitrain.tasks.predictions import Box, Prediction, Score

Card = ExportMetadata

__all__ = [
    "Box",
    "Card",
    "Completion",
    "ExportMetadata",
    "GenerateConfig",
    "Generator",
    "LoadedModel",
    "Prediction",
    "Predictor",
    "RuntimeConfig",
    "Score",
    "load_artifact",
]
