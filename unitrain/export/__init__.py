"""From a trained model to a file that has been run and compared with it."""

from unitrain.export.config import ExportConfig, LiteConfig

__all__ = [
    "ExportConfig",
    "LiteConfig",
]
