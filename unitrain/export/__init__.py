"""From a trained model to a file that has been run and compared with it."""

from unitrain.export.config import ExportConfig
from unitrain.export.verified import export_model

__all__ = ["ExportConfig", "export_model"]
