"""The results that `predict` and `generate` write line by line."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from unitrain.errors import ConfigError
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
        yield write
        with writing(output):
            file.close()
            partial.replace(output)
    finally:
        # After a failed write, closing tries the same write again.
        with contextlib.suppress(OSError):
            file.close()
        if partial.exists() and not partial.stat().st_size:
            partial.unlink()


def require_other_than_input(output: Path | None, source: Path) -> None:
    if output and output.resolve() == source.resolve():
        raise ConfigError(f"output={output} would overwrite the input.", "Name a new file.")
