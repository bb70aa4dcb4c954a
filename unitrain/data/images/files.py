"""Finding the images that a prediction is asked for."""

import logging
from collections.abc import Iterator
from pathlib import Path

from unitrain.data.images.decode import IMAGE_SUFFIXES
from unitrain.data.listing import visible_entries
from unitrain.errors import DataError

log = logging.getLogger(__name__)


def image_files(path: Path) -> Iterator[Path]:
    """Yield a file itself, or the images at any depth of a folder in sorted order."""
    if not path.is_dir():
        yield path
        return
    found, others = 0, []
    for file in _walk(path, ancestors=()):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            found += 1
            yield file
        else:
            others.append(file)
    if not found:
        raise DataError(
            f"{path} has no images.", f"Their names must end in {', '.join(IMAGE_SUFFIXES)}."
        )
    if others:
        log.warning("Ignored %d file(s) that are not images, such as %s.", len(others), others[0])


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    # A link back to a folder that is being listed leads to no new image.
    if real in ancestors:
        return
    for entry in visible_entries(folder):
        yield from _walk(Path(entry), (*ancestors, real)) if entry.is_dir() else [Path(entry)]
