"""The encodings of a dataset's XML files. One file has too little text to guess from."""

import codecs
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from unitrain.data.images.formats.layout import files_in
from unitrain.data.root import DataRoot
from unitrain.utils.text import guess_encoding

_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w-]+)""")


class XmlEncodings:
    def __init__(self, root: DataRoot) -> None:
        self._root = root

    def of(self, file: Path) -> str | None:
        """None if the file is plainly in a UTF, which `read_text` tells apart."""
        if not (content := _doubtful(file)):
            return None
        if declared := _declared(content):
            return declared
        # A character or two of GBK may also be valid UTF-8.
        return self._shared if self._shared == "gb18030" or not _is_utf8(content) else None

    @cached_property
    def _shared(self) -> str:
        """That of the files which declare none and are not in UTF-8."""
        top = self._root.path
        contents = (_doubtful(top / name) for name in files_in(top, (".xml",)))
        others = [each for each in contents if not _is_utf8(each) and not _declared(each)]
        if (encoding := guess_encoding(b"\n".join(others))) != "utf-8":
            self._root.notes.append(
                f"{len(others)} XML file(s) are not in UTF-8. Reading them as {encoding}."
            )
        return encoding


def _doubtful(file: Path) -> bytes:
    """A file's bytes, unless they show a UTF. Editors save as UTF-8 and leave the declaration."""
    try:
        content = file.read_bytes()
    except OSError:
        return b""
    is_plain = content.isascii() or b"\0" in content
    return b"" if is_plain or (_is_utf8(content) and max(content) >= 0xE0) else content


def _declared(content: bytes) -> str | None:
    if match := _DECLARED.match(content):
        with suppress(LookupError, ValueError):
            name = codecs.lookup(match[1].decode()).name
            name = "gb18030" if name.startswith("gb") else name
            if not name.startswith("utf") and content.decode(name):
                return name
    return None


def _is_utf8(content: bytes) -> bool:
    return "\ufffd" not in content.decode("utf-8", "replace")
