"""Event files. Both viewers read TFRecords of messages that start with the time and the step."""

import os
import struct
import time
from pathlib import Path

import google_crc32c

from unitrain.utils import protobuf
from unitrain.utils.files import writing

_HEAD_BYTES, _CHECKSUM_BYTES = 12, 4
# The field of the time, and the key of the step.
_BYTES_BEFORE_STEP = 10


class EventFile:
    """The file of one process, named `{prefix}.{seconds}.{suffix}`.

    It takes over from earlier ones after `resumed_at`. What they hold of later steps was lost
    with its process, so it is cut off, as is half a record, at which MindInsight would wait.
    """

    def __init__(self, folder: Path, prefix: str, suffix: str, resumed_at: int) -> None:
        # The viewers order files by this number, and another host's clock may have been ahead.
        seconds = int(time.time())
        with writing(folder):
            for earlier in folder.glob(f"{prefix}.{'[0-9]' * 10}.{suffix}"):
                seconds = max(seconds, int(earlier.suffixes[-2][1:]) + 1)
                if resumed_at:
                    _cut_after(earlier, resumed_at)
                else:
                    earlier.unlink()
        self._path = folder / f"{prefix}.{seconds}.{suffix}"

    def write(self, step: int, *fields: bytes) -> None:
        event = b"".join([protobuf.double(1, time.time()), protobuf.integer(2, step), *fields])
        length = struct.pack("<Q", len(event))
        with writing(self._path), self._path.open("ab") as file:
            file.write(length + _checksum(length) + event + _checksum(event))


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _cut_after(path: Path, step: int) -> None:
    size, kept = path.stat().st_size, 0
    with path.open("rb") as file:
        while start := file.read(_HEAD_BYTES + _BYTES_BEFORE_STEP + 10):
            length, checksum = start[:8], start[8:_HEAD_BYTES]
            end = kept + _HEAD_BYTES + int.from_bytes(length, "little") + _CHECKSUM_BYTES
            whole = checksum == _checksum(length) and end <= size
            if not whole or protobuf.read_varint(start, _HEAD_BYTES + _BYTES_BEFORE_STEP)[0] > step:
                break
            kept = file.seek(end)
    if kept < size:
        os.truncate(path, kept)
