"""Finding the file that a table's cell names."""

import functools
import os
from pathlib import Path

from unitrain.data.images.formats.locating import Locator
from unitrain.data.listing import abridged
from unitrain.data.split_names import Split, split_of
from unitrain.data.tables.records import Record, RecordError

_REMEDY = "Correct it, set data.image_folder, or set data.on_error=skip to go on without it."


class ImageFinder:
    """A cell may lack the folder or the suffix, and may hold a path of another machine."""

    def __init__(self, folder: Path, *, beside_table: bool) -> None:
        self.folder, self._beside_table = folder, beside_table

    def find(self, record: Record, cell: str, split: Split | None) -> str:
        """Return the path relative to `folder`. The row's `split` decides between namesakes."""
        if not cell:
            raise record.error("it names no image")
        name = cell.replace("\\", "/")
        for folder in (*[record.path.parent] * self._beside_table, self.folder):
            if os.path.isfile(folder / name):  # noqa: PTH113 (pathlib raises for a long name)
                return self._relative(folder / name)
        # pandas may write the id 7 as 7.0.
        name = name if self._locator.namesakes(name) else name.removesuffix(".0")
        # Kaggle's train/ and test/ often have the same names in them.
        found = self._locator.find(name, self.folder / record.path.name, split or "train")
        if found and not (split == "train" and split_of_path(self._relative(found)) == "test"):
            return self._relative(found)
        others = list(map(self._relative, self._locator.namesakes(name)))
        reason = f"the image {cell[:200]!r} cannot be found in {self.folder}"
        reason += f". Of that name, there is {abridged(others, 3)}" if others else ""
        raise RecordError(record.path, record.line, reason, _REMEDY)

    @functools.cached_property
    def _locator(self) -> Locator:
        """Made at the first miss, since the folder around one table may be vast."""
        return Locator(self.folder)

    def _relative(self, path: Path) -> str:
        return os.path.relpath(path, self.folder)


def split_of_path(path: str) -> Split | None:
    return next(filter(None, map(split_of, path.split("/")[:-1])), None)
