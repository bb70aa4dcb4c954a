"""Data with an annotation file for each image, in splits by lists or by folders."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from unitrain.data.images.annotations import Annotations, Split, common_folder
from unitrain.data.images.decode import IMAGE_SUFFIX_PATTERN
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.layout import folders_named, missing, size_of, split_lists
from unitrain.data.images.formats.locating import Locator, without_roles
from unitrain.data.images.formats.rows import GAP, read_rows
from unitrain.data.ledger import TEST_REASON
from unitrain.data.listing import subfolders
from unitrain.data.root import DataRoot
from unitrain.data.split_names import split_folders, split_of
from unitrain.errors import DataError

_PAIR = re.compile(rf"(.+?(?:{IMAGE_SUFFIX_PATTERN})){GAP}+(.+\.(?:xml|json))", re.IGNORECASE)


class Sidecar(NamedTuple):
    """What an annotation file says."""

    image: str
    width: object
    height: object
    add_boxes: Callable[[Annotations, Complain], None]


class Sidecars:
    def __init__(
        self, root: DataRoot, suffix: str, parse: Callable[[Path], Sidecar | None], remedy: str
    ) -> None:
        """`parse` gives None for a file of another kind. `remedy` describes the usual layout."""
        self._root, self._suffix, self._parse, self._remedy = root, suffix, parse, remedy
        self._files, self._images = Locator(root.path, (suffix,)), Locator(root.path)

    def read(self, needs_train: bool, complain: Complain) -> tuple[Split | None, Split | None]:
        root = self._root
        if not self._files.files:
            raise missing("annotations", root.path / f"Annotations/*{self._suffix}", self._remedy)
        if not self._images.files:
            raise missing("images", root.path / "JPEGImages/*.jpg", self._remedy)
        chosen = root.choose(candidates := self._candidates())
        if len(candidates) == 1 and candidates[0].parent == root.path and needs_train:
            root.train_on_the_rest(root.path)
        if not chosen.train and (needs_train or not chosen.val):
            beside = chosen.val[0] if chosen.val else root.path / "val"
            remedy = "Add that split, or name it with data.train=."
            raise missing("training images", beside.with_stem("train"), remedy)
        root.use(path for paths in chosen for path in paths if path.is_file())
        stems = {file.stem for file in self._files.files}
        bare = (x for x in self._images.candidates() if x.stem not in stems)
        root.leave_out(bare, f"they have no {self._suffix} file")
        train, val = (self._split(sources, complain) if sources else None for sources in chosen)
        return train, val

    def _candidates(self) -> list[Path]:
        top = self._root.path
        # VOCdevkit has a dataset for each year.
        inner = [x for folder in subfolders(top) for x in (folder, *subfolders(folder))]
        years = [folder for folder in inner if folders_named("imagesets", folder)]
        if lists := self._lists(top) or [x for year in years for x in self._lists(year)]:
            for base in (top, *years):
                others = folders_named("imagesets", base)
                self._root.leave_out(others, "these lists are not needed", expected=True)
            bare = [x for x in lists if self._is_test(x) and not self._names_any(x)]
            self._root.leave_out(bare, TEST_REASON, expected=True)
            return [x for x in lists if x not in bare]
        for place in (top, *folders_named("annotations?", top)):
            if folders := split_folders(subfolders(place)):
                # Of train_images/ and train_annotations/, the second stands for both.
                full = {self._root.name_of(x) for x in folders if self._under(x)}
                folders = [
                    x for x in folders if self._under(x) or self._root.name_of(x) not in full
                ]
                bare = [x for x in folders if self._is_test(x) and not self._under(x)]
                self._root.unlabelled(bare)
                if any(map(self._under, folders)):
                    rest = folders_named("annotations?", top) if place == top else []
                    return [x for x in (*folders, *filter(self._under, rest)) if x not in bare]
        return [top]

    def _lists(self, folder: Path) -> list[Path]:
        """A file like training_log.txt has to name an image to count."""
        return [x for x in split_lists(folder) if split_of(x.stem) or self._names_any(x)]

    def _is_test(self, path: Path) -> bool:
        return (name := self._root.name_of(path)) is not None and name.split == "test"

    def _names_any(self, listing: Path) -> bool:
        return any(self._files.find(name, listing) for name, _ in _entries(listing))

    def _under(self, folder: Path) -> list[Path]:
        """The annotation files in a folder, or else those of a folder of images."""
        files, top = self._files.files, self._root.path
        for place in (*folders_named("annotations", folder), folder):
            if inside := [file for file in files if file.is_relative_to(place)]:
                return inside
        wanted = without_roles(Path(os.path.relpath(folder, top)).parts)
        return [
            file
            for file in files
            if without_roles(file.parent.relative_to(top).parts)[: len(wanted)] == wanted
        ]

    def _split(self, sources: list[Path], complain: Complain) -> Split:
        annotations, images = Annotations(sources[0]), []
        files = dict(pair for source in sources for pair in self._pairs(source, complain))
        for file, listed in files.items():
            try:
                if (sidecar := self._parse(file)) is None:
                    continue
                self._root.use([file])
                image = self._image(file, listed, sidecar.image)
                try:
                    size = size_of(image, sidecar.width, sidecar.height)
                except (OverflowError, ValueError) as error:
                    raise DataError(f"{file}: {error}.", "State a width and a height.") from None
            except DataError as error:
                complain(error)
                continue
            annotations.add_image(file.stem, size)
            images.append(image)
            sidecar.add_boxes(annotations, complain)
        if not images:
            raise DataError(f"{self._root.shown(sources)} has no annotated images.", self._remedy)
        folder = common_folder(image.parent for image in images)
        return Split(folder, [os.path.relpath(image, folder) for image in images], annotations)

    def _pairs(self, source: Path, complain: Complain) -> Iterator[tuple[Path, str]]:
        """Each annotation file, and its image if a list names one."""
        if source.is_dir():
            yield from ((file, "") for file in self._under(source))
            return
        if not (entries := list(_entries(source))):
            raise DataError(f"{source} lists no images.", "Write an image's name on each line.")
        own = self._root.name_of(source)
        for name, image in entries:
            if file := self._files.find(name, source, own.split if own else None):
                yield file, image
            else:
                stem = re.sub(
                    rf".*[/\\]|({IMAGE_SUFFIX_PATTERN}|\{self._suffix})$", "", name, flags=re.I
                )
                tried = self._files.files[0].with_name(stem + self._suffix)
                remedy = f"Restore the file, or take {stem} out of {source}."
                complain(missing(f"annotations of {stem}", tried, remedy))

    def _image(self, file: Path, listed: str, stated: str) -> Path:
        # Files get renamed and the name in them stays, so the file's own name comes before that.
        folder = os.path.relpath(file.parent, self._root.path)
        own = self._root.name_of(file.parent)
        last = re.sub(r".*[/\\]", "", stated)
        for name in filter(None, (listed, f"{folder}/{file.name}", last and f"{folder}/{last}")):
            if image := self._images.find(name, file, own.split if own else None):
                return image
        return self._images.files[0].with_name(last or f"{file.stem}.jpg")  # The loader reports it.


def _entries(listing: Path) -> Iterator[tuple[str, str]]:
    """A line has a name, or an image and its annotation file. Yield that file, and the image."""
    for _, text in read_rows(listing):
        pair = _PAIR.fullmatch(text)
        yield (pair[2], pair[1]) if pair else (text, "")
