"""Telling a full disk from a faulty converter."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from unitrain.errors import ExportError

_PROBE = bytes(2**16)


@contextlib.contextmanager
def blaming_full_disk(folder: Path) -> Iterator[None]:
    """Native code cuts a file short without a word, and fails later. So after a failure, try
    whether the largest draft in `folder` can grow, and let the system's error out if not."""
    try:
        yield
    except ExportError:
        drafts = [file for file in folder.rglob("*") if file.is_file()]
        largest = max(drafts, key=lambda file: file.stat().st_size, default=folder / "probe")
        with largest.open("ab") as file:
            file.write(_PROBE)
        raise
