"""Looking into folders, the same way for every format."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from unitrain.errors import DataError

VAL_NAMES = ("val", "valid", "validation", "validation_preprocess", "test")
"""What a validation split may be called, in order of preference."""

_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|citation)([._-].*)?|.*\.(md|cache)", re.IGNORECASE)


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries in sorted order, without what editors and operating systems leave."""
    try:
        with os.scandir(folder) as entries:
            visible = [
                entry
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FILES
            ]
    except OSError as error:
        raise DataError(
            f"{folder} cannot be read: {error.strerror}.", "Check its permissions."
        ) from error
    return sorted(visible, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible_entries(folder) if entry.is_dir()]


def is_documentation(name: str) -> bool:
    """Whether a file is about the data, and no part of it."""
    return bool(_DOCUMENTATION.fullmatch(name))


def abridged(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "nothing") + more
