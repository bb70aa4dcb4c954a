"""The one image decoder, shared by training, evaluation and prediction."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from unitrain.errors import DataError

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
MAX_PIXELS = 150_000_000

# Pillow knows more, but some of those, such as EPS, are opened by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")


class UnreadableImageError(DataError):
    """An image file is missing, damaged or past a limit."""

    def __init__(self, file: str, reason: str) -> None:
        super().__init__(f"{file} cannot be read: {reason}.", "Repair or remove the file.")
        self.args = (file, reason)  # pickle calls the constructor with these
        self.file = file
        self.reason = reason


def decode_image(path: Path) -> Image.Image:
    """Return the picture as a viewer shows it: upright, opaque, in 8-bit grey or RGB.

    The file's content decides its format, not its name.
    """
    try:
        with warnings.catch_warnings():
            # Pillow warns of damaged metadata, which is not used, and of sizes checked here.
            warnings.simplefilter("ignore")
            with path.open("rb") as file:
                image = Image.open(file, formats=_FORMATS)
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                image.load()
                with suppress(Exception):  # Viewers, too, show a picture whose EXIF is damaged.
                    ImageOps.exif_transpose(image, in_place=True)
                return _as_grey_or_rgb(image)
    except Exception as error:  # Damaged files raise almost any type from inside Pillow.
        raise UnreadableImageError(str(path), _reason(path, error)) from error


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
