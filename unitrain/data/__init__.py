"""Datasets, transforms and loading. Batches are NumPy arrays, the same for every backend."""

from unitrain.data.check import Report, check_data
from unitrain.data.config import AugmentConfig, DataConfig
from unitrain.data.dataset import (
    Augmentable,
    Batch,
    Collate,
    Dataset,
    Mixable,
    Sample,
    SkippableError,
)
from unitrain.data.decode import decode_image
from unitrain.data.loader import Loader
from unitrain.data.preprocessing import Preprocessing
from unitrain.data.splits import Splits, load_data

__all__ = [
    "AugmentConfig",
    "Augmentable",
    "Batch",
    "Collate",
    "DataConfig",
    "Dataset",
    "Loader",
    "Mixable",
    "Preprocessing",
    "Report",
    "Sample",
    "SkippableError",
    "Splits",
    "check_data",
    "decode_image",
    "load_data",
]
