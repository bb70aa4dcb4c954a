"""Seeing a run: events and their sinks, the report, and checks of a training's health."""
