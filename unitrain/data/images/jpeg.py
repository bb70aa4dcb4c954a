"""The fast path for usual JPEG files. It gives Pillow's pixels, and leaves anything odd to it."""

import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import simplejpeg
from numpy.typing import NDArray

RowsNeeded: TypeAlias = Callable[[int, int], int]
"""From an image's width and height to the number of its top rows that will be used."""

_START_OF_IMAGE = b"\xff\xd8"
_BASELINE_FRAME, _START_OF_SCAN, _RESTART_INTERVAL, _APP1 = 0xC0, 0xDA, 0xDD, 0xE1
# Any orientation but "upright": as an EXIF entry (tag, type, count, value) in either byte order,
# or in XMP. A chance match costs only time. One pattern for all three would search more slowly.
_TURNING_TAGS = (
    re.compile(rb"\x01\x12(?!\0\x03\0\0\0\x01\0\x01)\0[\x01-\x12]"),
    re.compile(rb"\x12\x01(?!\x03\0\x01\0\0\0\x01\0)[\x01-\x12]\0"),
    re.compile(rb'tiff:Orientation(="|>)[2-8]'),
)
# Subsampled colours are interpolated, so a row depends on those just below it.
_CONTEXT_ROWS = 2
_ONLY_ROWS_LEFT = "extraneous bytes before marker 0xd9"


class Jpeg:
    """An upright colour JPEG. Anything else raises ValueError, as does any damage."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._segments = _upright_segments(content)
        self.height, self.width, colours, _ = simplejpeg.decode_jpeg_header(content)
        if colours != "YCbCr":
            raise ValueError(f"Its colours are {colours}.")

    def decode(self, rows_needed: RowsNeeded | None = None) -> NDArray[np.uint8]:
        """Return all rows, or only those that are needed."""
        if rows_needed and self._is_one_plain_scan():
            rows = rows_needed(self.width, self.height)
            if rows + _CONTEXT_ROWS < self.height:
                return self._top_rows(rows + _CONTEXT_ROWS)[:rows]
        return np.asarray(simplejpeg.decode_jpeg(self._content, strict=True))

    def _is_one_plain_scan(self) -> bool:
        channels_in_scan = self._content[self._segments[_START_OF_SCAN] + 4]
        is_baseline = _BASELINE_FRAME in self._segments
        return is_baseline and channels_in_scan == 3 and _RESTART_INTERVAL not in self._segments

    def _top_rows(self, rows: int) -> NDArray[np.uint8]:
        """simplejpeg cannot crop, but it stops at the height that the header states."""
        content, height_at = bytearray(self._content), self._segments[_BASELINE_FRAME] + 5
        content[height_at : height_at + 2] = rows.to_bytes(2, "big")
        pixels = np.empty((rows, self.width, 3), np.uint8)
        try:
            simplejpeg.decode_jpeg(content, buffer=pixels, strict=True)
        except ValueError as error:
            # libjpeg reports its first complaint. This one comes after the last row, and shows
            # that the rest runs on to the end marker: the file is not truncated.
            if _ONLY_ROWS_LEFT not in str(error):
                raise
        return pixels


def _upright_segments(content: bytes) -> dict[int, int]:
    """Where each kind of segment starts, up to the first scan."""
    if not content.startswith(_START_OF_IMAGE):
        raise ValueError("It is no JPEG.")
    segments, start = {}, len(_START_OF_IMAGE)
    while len(marker := content[start : start + 5]) == 5 and marker[0] == 0xFF:
        kind, end = marker[1], start + 2 + int.from_bytes(marker[2:4], "big")
        segments[kind] = start
        if kind == _START_OF_SCAN:
            return segments
        if kind == _APP1 and any(tag.search(content, start, end) for tag in _TURNING_TAGS):
            raise ValueError("It may be turned.")
        start = end
    raise ValueError("It has no scan.")
