"""What each mask file holds. All are read before training, since any may bring a new value."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from unitrain.data.images.decode import UnreadableImageError, open_image
from unitrain.data.images.masks.decode import decode_mask
from unitrain.data.images.masks.pairing import Pair
from unitrain.errors import DataError

MAX_VALUES = 4096


class Survey(NamedTuple):
    """Each array has an entry for each value that the mask has."""

    pair: Pair
    size: tuple[int, int]
    values: NDArray[np.int64]
    pixels: NDArray[np.int64]
    solid: NDArray[np.int64]
    """How many blocks of 2x2 pixels have only that value. A blurred edge has none."""
    colours: NDArray[np.int32] | None
    """For a palette image."""
    is_lossy: bool
    is_transparent: bool
    is_turned: bool
    """Whether EXIF turns its image."""


def survey_all(folder: Path, pairs: Sequence[Pair]) -> list[Survey | DataError]:
    from tqdm import tqdm  # Slow to import, and workers and --help import this package.

    def survey(pair: Pair) -> Survey | DataError:
        try:
            return _survey(folder, pair)
        except DataError as error:
            return error

    # Pillow and NumPy release the GIL.
    pool = ThreadPoolExecutor(8)
    try:
        # Pillow warns of damaged metadata, and of sizes that have a limit of their own here.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = pool.map(survey, pairs)
            return list(tqdm(results, total=len(pairs), unit="mask", leave=False, disable=None))
    finally:
        pool.shutdown(cancel_futures=True)


def _survey(folder: Path, pair: Pair) -> Survey:
    path = folder / pair.mask
    mask, palette, is_lossy, is_transparent = decode_mask(path)
    size, (image_size, is_turned) = (mask.shape[1], mask.shape[0]), _header(folder / pair.image)
    if size != image_size:
        raise size_mismatch(folder / pair.image, image_size, path, size, is_turned)
    values, pixels = _histogram(mask)
    if len(values) > MAX_VALUES:
        raise UnreadableImageError(str(path), f"it has {len(values):,} values, as a photo does")
    corner = mask[:-1, :-1]
    is_solid = (corner == mask[1:, :-1]) & (corner == mask[:-1, 1:]) & (corner == mask[1:, 1:])
    solid_values, counts = _histogram(corner[is_solid])
    solid = np.zeros_like(pixels)
    solid[np.searchsorted(values, solid_values)] = counts
    colours = None if palette is None else palette[values]
    return Survey(pair, size, values, pixels, solid, colours, is_lossy, is_transparent, is_turned)


def size_mismatch(
    image: Path, its_size: tuple[int, int], mask: Path, size: tuple[int, int], is_turned: bool
) -> DataError:
    remedy = "Resize such masks to their images, with the nearest filter."
    if is_turned and size == its_size[::-1]:
        remedy = "EXIF turns such images, and not their masks. Remove the tag, or turn the masks."
    return DataError(
        f"{mask} is {size[0]}x{size[1]}, and {image} is {its_size[0]}x{its_size[1]}.", remedy
    )


def _header(path: Path) -> tuple[tuple[int, int], bool]:
    """Return an image's upright size, and whether EXIF turns it."""
    with open_image(path) as image:
        turn = 1
        with suppress(Exception):
            # PNG's own method would decode the pixels.
            turn = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        # Pillow gives a TIFF's size upright already.
        swaps = turn in (5, 6, 7, 8) and image.format != "TIFF"
        return (image.height, image.width) if swaps else image.size, turn in range(2, 9)


def _histogram(mask: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Masks are long runs of one value, which are far fewer to sort than pixels."""
    flat = mask.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1])[: flat.size])
    values, runs = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(runs, np.diff(starts, append=flat.size), len(values))
    return values.astype(np.int64), counts.astype(np.int64)
