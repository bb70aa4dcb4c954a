"""Looking into folders, the same way for every format."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from unitrain.errors import DataError
from unitrain.utils.text import guess_encoding

_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
# A character or two of GBK may also be valid UTF-8, for letters that make no word.
_GBK_AS_UTF8 = re.compile(r"[\d_ -]*[\x80-\u07ff]{1,2}[\d_ -]*(\.\w+)?")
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


def decoded_names(names: Sequence[bytes], western: str = "windows-1252") -> list[str]:
    """File names as text. unzip leaves those from Chinese Windows in GBK, beside UTF-8 ones."""
    as_utf8 = [name.decode("utf-8", "replace") for name in names]
    foreign = [name for name, text in zip(names, as_utf8, strict=True) if "\ufffd" in text]
    encoding = guess_encoding(b"/".join(foreign), western)

    def part_of(name: bytes) -> str:
        text = name.decode("utf-8", "replace")
        is_foreign = "\ufffd" in text or (encoding == "gb18030" and _GBK_AS_UTF8.fullmatch(text))
        return name.decode(encoding, "backslashreplace") if is_foreign else text

    return ["/".join(map(part_of, name.split(b"/"))) for name in names] if foreign else as_utf8
