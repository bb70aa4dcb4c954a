"""Lines of a hand-written or exported table, without the decoration around them."""

from collections.abc import Iterator
from pathlib import Path

from unitrain.utils.text import read_text

_PADDING = ' \t\xa0\u3000\u200b\x1a,;|，；"“”'

GAP = f"[{_PADDING}]"
"""A pattern for one character between two columns."""


def read_rows(path: Path) -> Iterator[tuple[int, str]]:
    """The number, from 1, and the text of each line that is neither blank nor a comment."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        text = line.strip(_PADDING)
        # A comment needs the space, because "#1.jpg" and "#ff0000" are names.
        if text and text != "#" and not text.startswith("# "):
            yield number, text
