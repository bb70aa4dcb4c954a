"""Printing text that may hold users' file names, class names and labels."""

import os
import re
import sys
from typing import TextIO

from unitrain.errors import ConfigError

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey. JSON stays JSON of the same value."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def show(result: object, end: str = "\n") -> None:
    """Print a command's result. A reader that has gone ends the command, by BrokenPipeError."""
    try:
        sys.stdout.write(printable(f"{result}{end}"))
        sys.stdout.flush()
    except OSError as error:
        silence(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise ConfigError(
            f"The output cannot be written: {error.strerror}.", "Send it to another place."
        ) from None


def silence(stream: TextIO) -> None:
    """Drop what a failed stream still holds, which Python would complain of as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
