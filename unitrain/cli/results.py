"""The file of results that `predict` and `generate` fill line by line."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from unitrain.utils.files import PARTIAL_SUFFIX, writing


@contextlib.contextmanager
def writing_lines(output: Path) -> Iterator[Callable[[str], None]]:
    """Earlier results stay until the new ones are whole, and a kill leaves the new ones so far."""
    partial = output.with_name(output.name + PARTIAL_SUFFIX)
    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("w", encoding="utf-8", errors="backslashreplace", buffering=1)

    def write(line: str) -> None:
        with writing(output):
            print(line, file=file)

    try:
        with file:
            yield write
        with writing(output):
            partial.replace(output)
    finally:
        if partial.exists() and not partial.stat().st_size:
            partial.unlink()
