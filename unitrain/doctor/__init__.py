"""Checking an installation, and a device against the CPU. Nothing here imports a framework."""
