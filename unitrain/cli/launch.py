"""`devices=N`: running the same command again, once for each card."""

from unitrain.cli.arguments import Arguments
from unitrain.config.schema import Config


def launch_if_needed(arguments: Arguments, config: Config) -> int | None:
    """Return the workers' exit code, or None if this process is to run the command itself."""
    return None
