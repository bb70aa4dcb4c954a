"""Finding the file that a table's cell names."""

import functools
import os
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote

from unitrain.data.images.formats.layout import files_in
from unitrain.data.split_names import Split, parse_split
from unitrain.data.tables.records import Record, RecordError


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
                return os.path.relpath(folder / name, self.folder)
        # Label Studio writes addresses, and pandas may write the id 7 as 7.0.
        found = self._matches(name) or self._matches(unquote(name).removesuffix(".0"))
        # Kaggle's train/ and test/ often have the same names in them.
        wanted = {"train", "trainval"} if split in (None, "train") else {split}
        found = [path for path in found if split_of_path(path) in wanted] or found
        if len(found) > 1:
            raise RecordError(
                *(record.path, record.line, f"{cell!r} could be {found[0]} or {found[1]}"),
                "Write its folder and suffix in the table, or set data.image_folder.",
            )
        if not found or (split == "train" and split_of_path(found[0]) in ("val", "test")):
            only = f", but for {found[0]} of another split" if found else ""
            raise RecordError(
                *(
                    record.path,
                    record.line,
                    f"there is no image {cell[:200]!r} in {self.folder}{only}",
                ),
                "Correct it, set data.image_folder, or set data.on_error=skip to go on without it.",
            )
        return found[0]

    def _matches(self, name: str) -> list[str]:
        """One of the two paths must end in the other, so that cats/1.jpg is never dogs/1.jpg."""
        *folders, last = PurePosixPath(_key(name)).parts or ("",)
        namesakes = self._by_name.get(last, [])
        found = [
            path
            for path in namesakes
            if all(map(str.__eq__, reversed(folders), reversed(_key(path).split("/")[:-1])))
        ]
        is_foreign = name.startswith("/") or "://" in name or PureWindowsPath(name).drive
        if not found and is_foreign and len(namesakes) == 1:
            # Unless its folder is one of ours too, and so says that this is another image.
            return [] if folders[-1:] and folders[-1] in self._folder_names else namesakes
        exact = [path for path in found if PurePosixPath(name).name in _names_of(path)]
        return exact or found

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in files_in(self.folder):
            for name in _names_of(_key(path)):
                index[name].append(path)
        return index

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        paths = (path for paths in self._by_name.values() for path in paths)
        return {name for path in paths for name in _key(path).split("/")[:-1]}


def split_of_path(path: str) -> Split | None:
    names = filter(None, map(parse_split, path.split("/")[:-1]))
    return next((name.split for name in names if not name.qualifier), None)


def _names_of(path: str) -> tuple[str, str]:
    name = path.rpartition("/")[2]
    return name, name.rpartition(".")[0]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
