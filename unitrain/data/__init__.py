"""Datasets, transforms and loading. Batches are NumPy arrays, the same for every backend."""

from unitrain.data.config import DataConfig
from unitrain.data.dataset import (
    Augmentable,
    Batch,
    Bucketed,
    Collate,
    Dataset,
    Mixable,
    Sample,
    Samples,
    SkippableError,
)
from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.check import check_data
from unitrain.data.images.decode import decode_image
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.images.splits import Splits, load_data
from unitrain.data.loader import Loader
from unitrain.data.report import DataReport

Report = DataReport

__all__ = [
    "AugmentConfig",
    "Augmentable",
    "Batch",
    "Bucketed",
    "Collate",
    "DataConfig",
    "DataReport",
    "Dataset",
    "Loader",
    "Mixable",
    "Preprocessing",
    "Report",
    "Sample",
    "Samples",
    "SkippableError",
    "Splits",
    "check_data",
    "decode_image",
    "load_data",
]
