"""The command line: `unitrain [COMMAND] [key=value ...]`."""

import signal
from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, by default with the process's arguments, and return its exit code."""
    try:
        # The imports take a second, and Ctrl-C may come during them too.
        from unitrain.cli import app

        return app.main(argv)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
