"""From a trained model to a file that has been run and compared with it."""

from unitrain.export.config import ExportConfig, LiteConfig
from unitrain.export.report import ExportReport
from unitrain.export.samples import ExportData
from unitrain.export.verified import export_model

__all__ = ["ExportConfig", "ExportData", "ExportReport", "LiteConfig", "export_model"]
