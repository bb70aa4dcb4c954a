"""`data.cache=true`: each photo's pixels in a file, which workers, ranks and later runs share."""

import hashlib
import os
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from unitrain.data.images.decode import Photo, ValueRange, decode_photo
from unitrain.errors import DataError
from unitrain.utils.cache import cache_folder

# Rows, columns and channels of the pixels, and the photo's own width and height.
_HEADER = struct.Struct("<5I")


def cached_photo(path: Path, least_side: int | None, value_range: ValueRange = None) -> Photo:
    """The same as `decode_photo`. A photo that is changed gets a new entry."""
    try:
        status = path.stat()
    except OSError:
        return decode_photo(path, least_side, value_range)
    identity = ascii((str(path.absolute()), status.st_size, status.st_mtime_ns, least_side))
    identity += ascii(value_range) if value_range else ""
    name = hashlib.sha256(identity.encode()).hexdigest()[:32]
    entry = cache_folder().joinpath("photos", name[:2], name)
    # An entry that a crash has cut short is written again.
    with suppress(OSError, ValueError, struct.error):
        content = entry.read_bytes()
        rows, columns, channels, width, height = _HEADER.unpack_from(content)
        shape = (rows, columns, 3) if channels == 3 else (rows, columns)
        return Photo(
            np.frombuffer(content, np.uint8, -1, _HEADER.size).reshape(shape), (width, height)
        )
    photo = decode_photo(path, least_side, value_range)
    _store(photo, entry)
    return photo


def _store(photo: Photo, entry: Path) -> None:
    header = _HEADER.pack(*np.atleast_3d(photo.pixels).shape, *photo.size)
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=entry.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(header + photo.pixels.tobytes())
            Path(partial).replace(entry)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise DataError(
            f"{entry} cannot be written: {error.strerror}.",
            "Free some space, set UNITRAIN_CACHE to another folder, or set data.cache=false.",
        ) from error
