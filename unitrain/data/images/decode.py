"""The one image decoder, shared by training, evaluation and prediction."""

import functools
import importlib
import io
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from unitrain.data.images.jpeg import Jpeg, RowsNeeded
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

Pixels: TypeAlias = NDArray[np.uint8]
"""Shaped (height, width), or (height, width, 3)."""

ValueRange: TypeAlias = tuple[int, int] | None
"""The values of a 16-bit image that become black and white. None is 0 to 65535."""

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
IMAGE_SUFFIX_PATTERN = "|".join(map(re.escape, IMAGE_SUFFIXES))
MAX_PIXELS = 150_000_000

# Pillow knows more, but some of those, such as EPS, are opened by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_DEEP_FORMATS = ("PNG", "TIFF", "PPM")
_PLAIN_JPEG_BYTES = 1 << 20
_END_OF_JPEG = b"\xff\xd9"


class UnreadableImageError(DataError):
    """An image file is missing, damaged or past a limit."""

    def __init__(self, file: str, reason: str) -> None:
        remedy = "Repair or restore the file, or take it out of the data."
        super().__init__(f"{file} cannot be read: {reason}.", remedy)
        self.args = (file, reason)  # pickle calls the constructor with these
        self.file = file
        self.reason = reason


class Photo(NamedTuple):
    pixels: Pixels
    size: tuple[int, int]
    """The file's own width and height, upright. The pixels may be fewer."""


def decode_image(path: Path, value_range: ValueRange = None) -> Image.Image:
    """Return the picture as a viewer shows it: upright, opaque, in 8-bit grey or RGB.

    The file's content decides its format, not its name.
    """
    decoded, _ = _decode(path, None, value_range)
    return decoded if isinstance(decoded, Image.Image) else Image.fromarray(decoded)


def decode_photo(
    path: Path,
    least_side: int | None = None,
    value_range: ValueRange = None,
    rows_needed: RowsNeeded | None = None,
) -> Photo:
    """The same as an array, which spares a usual JPEG two copies.

    A JPEG is decoded at a half, a quarter or an eighth of its size if `least_side` allows.
    Its bottom rows may be left out if `rows_needed` allows.
    """
    decoded, size = _decode(path, least_side, value_range, rows_needed)
    return Photo(np.asarray(decoded), size)


def deep_values(path: Path) -> NDArray[Any] | None:
    """The upright values of a 16-bit image, in grey or RGB. Any other file gives None."""
    with suppress(Exception), Image.open(path, formats=_DEEP_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            return None
        if image.mode.startswith("I"):
            values = np.asarray(ImageOps.exif_transpose(image))
            return values if values.min() >= 0 and values.max() <= 0xFFFF else None
        if ";16" in str(image.tile[0][3]):
            # Pillow keeps only the upper byte of each colour.
            cv2 = opencv()
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
            return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), flags)[..., ::-1])
    return None


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Yield the file as Pillow has it, not yet decoded. Any error becomes one about the file."""
    try:
        with path.open("rb") as file:
            yield _within_limit(file)
    except Exception as error:  # Damaged files raise almost any type from inside Pillow.
        raise UnreadableImageError(str(path), _reason(path, error)) from error


@functools.cache
def opencv() -> Any:
    """It is slow to import, and many runs never need it."""
    cv2 = importlib.import_module("cv2")
    # Loading is spread over processes, and more threads would only take the framework's cores.
    cv2.setNumThreads(0)
    return cv2


def _decode(
    path: Path,
    least_side: int | None,
    value_range: ValueRange,
    rows_needed: RowsNeeded | None = None,
) -> tuple[Image.Image | Pixels, tuple[int, int]]:
    try:
        # A buffer would cost a usual JPEG several system calls.
        with io.FileIO(path) as file:
            size = os.fstat(file.fileno()).st_size
            content = file.read(size) if size < _PLAIN_JPEG_BYTES else b""
            if decoded := _plain_jpeg(content, least_side, rows_needed):
                return decoded
            if value_range and (values := deep_values(path)) is not None:
                return _stretched(values, value_range), (values.shape[1], values.shape[0])
            try:
                return _any_image(io.BufferedReader(file), least_side)
            except OSError:
                if (whole := _with_end_marker(path)) is None:
                    raise
                return _any_image(whole, least_side)
    except Exception as error:  # Damaged files raise almost any type from inside Pillow.
        raise UnreadableImageError(str(path), _reason(path, error)) from error


def _plain_jpeg(
    content: bytes, least_side: int | None, rows_needed: RowsNeeded | None
) -> tuple[Pixels, tuple[int, int]] | None:
    """The same pixels as Pillow's, in two thirds of the time. Anything unusual is left to it."""
    with suppress(ValueError):
        jpeg = Jpeg(content)
        shrinks = least_side is not None and min(jpeg.height, jpeg.width) >= 2 * least_side
        if jpeg.height * jpeg.width <= MAX_PIXELS and not shrinks:
            return jpeg.decode(rows_needed), (jpeg.width, jpeg.height)
    return None


def _with_end_marker(path: Path) -> IO[bytes] | None:
    """Some cameras leave out a JPEG's last two bytes. A strict decoder tells if that is all."""
    content = path.read_bytes() + _END_OF_JPEG
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
        if height * width > MAX_PIXELS:
            return None
        simplejpeg.decode_jpeg(content, "CMYK" if "K" in colours else "RGB", strict=True)
    except ValueError:
        return None
    return io.BytesIO(content)


def _stretched(values: NDArray[Any], value_range: tuple[int, int]) -> Pixels:
    low, high = value_range
    if values.min() < low or values.max() > high:
        _warn_of_clipping(low, high)
    return ((values.clip(low, high).astype(np.int32) - low) * 256 // (high - low + 1)).astype(
        np.uint8
    )


@functools.cache
def _warn_of_clipping(low: int, high: int) -> None:
    logger.warning(
        "Some 16-bit images have values outside %d to %d, which become black or white. "
        "To train on a wider range, set data.value_range.",
        *(low, high),
    )


def _within_limit(file: IO[bytes]) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _any_image(file: IO[bytes], least_side: int | None) -> tuple[Image.Image, tuple[int, int]]:
    with warnings.catch_warnings():
        # Pillow warns of damaged metadata, which is not used, and of sizes checked here.
        warnings.simplefilter("ignore")
        image = _within_limit(file)
        size = stored = image.size
        if least_side:
            image.draft(None, (least_side, least_side))
        shrunk = image.size != stored
        image.load()
        with suppress(Exception):  # Viewers, too, show a picture whose EXIF is damaged.
            turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            ImageOps.exif_transpose(image, in_place=True)
            size = (stored[1], stored[0]) if turned else stored
        return _as_grey_or_rgb(image), size if shrunk else image.size


def _as_grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, whose range is unknown")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255 instead of scaling them.
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 0xFFFF:
            raise ValueError("its pixels do not fit in 16 bits")
        return Image.fromarray((values >> 8).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        # Dropping the alpha channel would uncover whatever colours lie under it.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _reason(path: Path, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than the limit of {MAX_PIXELS:,} pixels"
    if isinstance(error, FileNotFoundError):
        return "it is a broken link" if path.is_symlink() else "there is no such file"
    if isinstance(error, UnidentifiedImageError):
        return f"it is not an image in a known format ({', '.join(_FORMATS)})"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error) or type(error).__name__


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)
