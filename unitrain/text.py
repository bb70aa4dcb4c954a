"""Text files as people save them: any common encoding, any line ending."""

import codecs
import logging
import re
from pathlib import Path

from unitrain.errors import DataError

logger = logging.getLogger(__name__)

# UTF-32's little-endian mark begins with UTF-16's, so it has to be tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def read_text(path: Path) -> str:
    """Return a file's text with `\\n` line ends and no byte order mark.

    It may be in UTF-8, UTF-16, UTF-32, GBK or Windows-1252.
    """
    remedy = "Save it as plain text in UTF-8."
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from error
    encoding = _encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise DataError(f"{path}, line {line}: the text is not valid {encoding}.", remedy) from None
    if "\0" in text:
        raise DataError(f"{path} is not a text file.", remedy)
    if not encoding.startswith("utf"):
        logger.warning("%s is not in UTF-8. Reading it as %s.", path, encoding)
    # Files that were joined together have marks in the middle too.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def decode_name(name: bytes) -> str:
    """Return a file name whose encoding was not recorded."""
    return name.decode(_eight_bit_encoding_of(name), "replace")


def _encoding_of(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # UTF-16 with no mark shows by the zero bytes of its ASCII characters.
    start = content[:4096]
    if 0 in start:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    return _eight_bit_encoding_of(content)


def _eight_bit_encoding_of(content: bytes) -> str:
    if content.isascii():
        return "utf-8"
    # Other encodings form valid UTF-8 only by chance, so text that mostly does is damaged UTF-8.
    beyond_ascii = re.sub(r"[\0-\x7f]+", "", content.decode("utf-8", "replace"))
    if beyond_ascii.count("\ufffd") <= len(beyond_ascii) // 10:
        return "utf-8"
    # Chinese characters take two high bytes, while Western accents stand alone among ASCII.
    runs = re.findall(rb"[\x80-\xff]+", content)
    lone = sum(len(run) == 1 for run in runs)
    return "windows-1252" if 2 * lone > len(runs) else "gb18030"
