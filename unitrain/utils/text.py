"""Text files as people save them: any common encoding, any line ending."""

import codecs
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

from unitrain.errors import DataError

logger = logging.getLogger(__name__)

_WIDE = ["utf-16", "utf-32", "utf-16-le", "utf-16-be"]
_NON_ASCII_WORD = re.compile(rb"(?<![0-\xff])[0-\x7f]*[\x80-\xff][0-\xff]*")
_SAMPLE_BYTES = 4096
_HEAD_BYTES = 2**20
_UNDECODED = re.compile("[\0\udc00-\udcff]")


def read_text(path: Path, known: str | None = None) -> str:
    """Return a file's text with `\\n` line ends and no byte order mark.

    It may be in UTF-8, UTF-16, UTF-32, GBK or Windows-1252, unless its encoding is `known`.
    """
    remedy = "Save it as plain text in UTF-8."
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from error
    encoding = known or guess_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise DataError(f"{path}, line {line}: the text is not valid {encoding}.", remedy) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(
            f"{path} has zero bytes in it, on line {line}: it is not a text file.", remedy
        )
    if not known and not encoding.startswith("utf"):
        logger.warning("%s is not in UTF-8. Reading it as %s.", path, encoding)
    # Files that were joined together have marks in the middle too.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def stream_text(path: Path, size: int | None = None) -> Iterator[str]:
    """Yield what `read_text` returns in pieces of `size`, or in lines, for a file of any size.

    Its beginning decides the encoding.
    """
    line = 1
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if len(head) == _HEAD_BYTES:
            # The detector refuses a sample that ends within a character.
            head = head[:_SAMPLE_BYTES] if b"\0" in head else head.rpartition(b"\n")[0] or head
        if not (encoding := guess_encoding(head)).startswith("utf"):
            logger.warning("%s is not in UTF-8. Reading it as %s.", path, encoding)
        with path.open(encoding=encoding, errors="surrogateescape") as text:
            while piece := text.read(size) if size else text.readline():
                if bad := _UNDECODED.search(piece):
                    line += piece.count("\n", 0, bad.start())
                    raise UnicodeError
                line += piece.count("\n")
                yield piece.replace("\ufeff", "")
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from error
    except UnicodeError:
        cause = f"{path}, line {line}: there is a zero byte, or a byte that is not {encoding}."
        raise DataError(cause, "Save it as plain text in UTF-8.") from None


def guess_encoding(content: bytes, western: str = "windows-1252") -> str:
    """Choose among the UTFs, GBK and one Western encoding. More text gives a surer answer."""
    sample, choices = content, _WIDE
    if not _looks_wide(content[:_SAMPLE_BYTES]) and content[:2] not in (
        codecs.BOM_LE,
        codecs.BOM_BE,
    ):
        # The library reads a few chunks, and would miss the one Chinese name in a large file.
        words = [] if content.isascii() else _NON_ASCII_WORD.findall(content)
        # It also takes some valid UTF-8 for GBK, and most damaged UTF-8 for Western text.
        as_utf8 = b" ".join(words).decode("utf-8", "replace")
        if 10 * as_utf8.count("\ufffd") <= sum(not letter.isascii() for letter in as_utf8):
            return "utf-8"
        sample = b" ".join(dict.fromkeys(words)) + b" "
        sample, choices = sample * (1 + _SAMPLE_BYTES // len(sample)), ["gb18030", western]
    import charset_normalizer  # Slow to import, and most files are in UTF-8.

    match = charset_normalizer.from_bytes(
        sample, threshold=math.inf, cp_isolation=choices, preemptive_behaviour=False
    ).best()
    names = {codecs.lookup(name).name: name for name in choices}
    return names[codecs.lookup(match.encoding).name] if match else "utf-8"


def _looks_wide(head: bytes) -> bool:
    """Wide text has a zero byte with each line break. UTF-8 with a stray one would pass for it."""
    is_utf8 = "\ufffd" not in head.decode("utf-8", "replace")[:-1]
    return head.count(0) >= (max(1, head.count(b"\n")) if is_utf8 else 1)
