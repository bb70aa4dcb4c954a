"""Measurements of speed and memory. Each is run by hand, on an idle machine."""
