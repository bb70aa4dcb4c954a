"""The command line: `unitrain [COMMAND] [key=value ...]`."""

from unitrain.cli.app import main

__all__ = ["main"]
