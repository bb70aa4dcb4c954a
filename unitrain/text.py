"""Text files as people save them: any common encoding, any line ending."""

import codecs
import logging
import re
from itertools import islice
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
        raise DataError(f"{path} has zero bytes in it, so it is not a text file.", remedy)
    if not encoding.startswith("utf"):
        logger.warning("%s is not in UTF-8. Reading it as %s.", path, encoding)
    # Files that were joined together have marks in the middle too.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def guess_encoding(content: bytes, western: str = "windows-1252") -> str:
    """Tell UTF-8, GBK and a one-byte Western encoding apart. More text gives a surer answer."""
    runs = [run[0] for run in islice(re.finditer(rb"[\x80-\xff]+", content), 10_000)]
    # Other encodings form valid UTF-8 only by chance, so text that mostly does is UTF-8.
    as_utf8 = "".join(run.decode("utf-8", "replace") for run in runs)
    if as_utf8.count("\ufffd") <= len(as_utf8) // 10:
        return "utf-8"
    # Chinese characters take two high bytes, while Western accents stand alone among ASCII.
    lone = sum(len(run) == 1 for run in runs)
    return western if 2 * lone > len(runs) else "gb18030"


def _encoding_of(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # UTF-16 with no mark shows by the zero bytes of its ASCII characters.
    start = content[:4096]
    if start.count(0) > len(start) / 10:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    return guess_encoding(content)
