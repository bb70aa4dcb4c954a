"""Seeing a run: events and their sinks, the report, and checks of a training's health."""

from unitrain.monitor.config import MonitorConfig
from unitrain.monitor.summary import ModelSummary, summarize

__all__ = ["ModelSummary", "MonitorConfig", "summarize"]
