"""Which pairs of image and mask each split has: by lists, or by folders."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from unitrain.data.images.decode import IMAGE_SUFFIX_PATTERN
from unitrain.data.images.examples import Complain
from unitrain.data.images.formats.layout import files_in
from unitrain.data.images.formats.rows import read_rows
from unitrain.data.images.masks.pairing import (
    Pair,
    Pairing,
    in_order,
    pair_files,
    rival_folders,
    split_of_folder,
)
from unitrain.data.listing import abridged, subfolders, visible_entries
from unitrain.data.root import DataRoot
from unitrain.data.split_names import parse_split, split_folders
from unitrain.errors import DataError

_TWO_PATHS = re.compile(
    rf'(.+?(?:{IMAGE_SUFFIX_PATTERN}))[\s,;"]+(.+(?:{IMAGE_SUFFIX_PATTERN}))', re.IGNORECASE
)
_LIST_FOLDERS = (".", "splits", "annotations")


class Layout:
    def __init__(self, root: DataRoot, complain: Complain) -> None:
        self._root, self._complain = root, complain

    def splits(self) -> tuple[list[Pair], list[Pair] | None]:
        """Return the pairs for training, and those for validation if the data sets any apart."""
        root = self._root
        lists = self._lists()
        chosen = root.choose(lists or dict.fromkeys(self._folders.values()))
        if lists and chosen.val:
            root.train_on_the_rest(root.path)
            root.train_holds_val |= any(map(Path.is_dir, chosen.train))
        train, val = ([pair for path in paths for pair in self._pairs_of(path)] for paths in chosen)
        if not train and not val:
            raise self._no_pairs()
        if not lists:
            train = sorted(set(train) - set(val))
        for key, paths, pairs in zip(chosen._fields, chosen, (train, val), strict=True):
            if folders := sorted({pair.mask.rpartition("/")[0] for pair in pairs} - {""}):
                root.sources[key] = f"{root.shown(paths)} (masks: {abridged(folders, 2)})"
        if "_pairing" in vars(self):
            self._explain_the_unpaired()
        if (root.path / "SegmentationClass").is_dir():
            others = (root.path / "Annotations", root.path / "ImageSets")
            root.leave_out(others, "they serve Pascal VOC's other tasks", expected=True)
        return train, val if chosen.val else None

    def _no_pairs(self) -> DataError:
        root, (_, images, masks, _) = self._root, self._pairing
        if images and masks:
            return DataError(
                f"{root.given} has no image with a mask. The names of its {len(images)} image(s), "
                f"such as {images[0]}, fit none of its {len(masks)} mask(s), such as {masks[0]}.",
                "Give each mask its image's name, or list `IMAGE MASK` on each line of train.txt.",
            )
        held = abridged([entry.name + "/" * entry.is_dir() for entry in visible_entries(root.path)])
        remedy = "say which are the masks, as in data.mask_pattern='truth/*'"
        if pattern := root.config.mask_pattern:
            remedy = f"correct data.mask_pattern: {pattern!r} matches {len(masks)} file(s)"
        return DataError(
            f"{root.given} has no image with a mask. It holds {held}.",
            f"Put the files in images/ and masks/ under the same names, or {remedy}.",
        )

    def _explain_the_unpaired(self) -> None:
        root, (pairs, images, masks, extras) = self._root, self._pairing
        reason = "they show instances, or are pictures for people"
        root.leave_out((root.path / folder for folder in extras), reason, expected=True)
        rivals = {} if root.config.mask_pattern else rival_folders(self._pairing)
        for folder, used in rivals.items():
            name = folder.rpartition("/")[2]
            root.leave_out(
                [root.path / folder],
                f"the masks are taken from {used.rpartition('/')[2]}/, though these fit the images "
                f"too. If they are the labels, set data.mask_pattern={shlex.quote(f'{name}/*')}",
            )
        has_test = any(split_of_folder(pair.image.rpartition("/")[0]) == "test" for pair in pairs)
        for names, reason in (
            (images, "no mask has such a name"),
            (masks, "no image has such a mask's name"),
        ):
            for name in names:
                folder = name.rpartition("/")[0]
                if names is images and not has_test and split_of_folder(folder) == "test":
                    root.unlabelled([root.path / folder])
                elif folder not in rivals:
                    root.leave_out([root.path / name], reason)

    @cached_property
    def _pairing(self) -> Pairing:
        return pair_files(files_in(self._root.path), self._root.config.mask_pattern)

    @cached_property
    def _folders(self) -> dict[str, Path]:
        """For each folder of images, the split's folder that it is in, or else the root."""
        top, found = self._root.path, {}
        for name in dict.fromkeys(pair.image.rpartition("/")[0] for pair in self._pairing.pairs):
            inner = [top / part for part in (Path(name), *Path(name).parents) if part.name]
            splits = (x for x in inner if x in split_folders(subfolders(x.parent)))
            found[name] = next(splits, top)
        return found

    @cached_property
    def _by_name(self) -> dict[str, list[Pair]]:
        """A list may give an image's whole path or its last parts, with or without the suffix."""
        found: dict[str, list[Pair]] = {}
        for pair in self._pairing.pairs:
            parts = pair.image.split("/")
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                for name in (ending, ending.rpartition(".")[0]):
                    found.setdefault(name, []).append(pair)
        return found

    def _lists(self) -> list[Path]:
        root = self._root
        found = sorted(root.path.glob("ImageSets/[Ss]egmentation/*.txt"))
        for folder in _LIST_FOLDERS * (not found):
            found += sorted(x for x in (root.path / folder).glob("*.txt") if parse_split(x.stem))
        found = [file for file in found if not file.name.startswith(".")]
        for file in list(found):
            is_test = (name := parse_split(file.stem)) and name.split == "test"
            rows = [text for _, text in read_rows(file)]
            has_paths = any(map(_TWO_PATHS.fullmatch, rows))
            if is_test and len(found) > 2:
                continue
            if not rows or (is_test and not has_paths and not any(map(self._named, rows))):
                root.leave_out([file], "it lists no image with a mask", expected=True)
                found.remove(file)
        return found or [path for paths in root.named() for path in paths if path.is_file()]

    def _pairs_of(self, path: Path) -> list[Pair]:
        root = self._root
        if path.is_file():
            root.use([path])
            return self._listed(path)
        pairs = self._pairing.pairs
        if path == root.path and any(map(Path.is_file, root.chosen.val)):
            apart = ("val", "test")
            return [x for x in pairs if split_of_folder(x.image.rpartition("/")[0]) not in apart]
        if path == root.path:
            return [pair for pair in pairs if self._folders[pair.image.rpartition("/")[0]] == path]
        inside = f"{Path(os.path.relpath(path, root.path)).as_posix()}/"
        if found := [pair for pair in pairs if any(name.startswith(inside) for name in pair)]:
            return found
        raise DataError(
            f"{root.shown([path])} has no image with a mask.", "Name a folder inside data.root."
        )

    def _listed(self, file: Path) -> list[Pair]:
        pairs = []
        for line, text in read_rows(file):
            if paths := _TWO_PATHS.fullmatch(text):
                pairs.append(in_order(*(self._located(name, file) for name in paths.groups())))
            elif len(found := self._named(text)) == 1:
                pairs += found
            else:
                self._complain(
                    DataError(
                        f"{self._root.shown([file])}, line {line}: {len(found) or 'no'} images "
                        f"with a mask are named {text[:200]!r}.",
                        "Write `IMAGE MASK` on each line, or an image's name alone.",
                    )
                )
        return pairs

    def _named(self, text: str) -> Sequence[Pair]:
        name = text.replace("\\", "/").removeprefix("./")
        return self._by_name.get(name) or self._by_name.get(name.split()[0], ())

    def _located(self, name: str, file: Path) -> str:
        """Lists are often written on another machine, or from another folder."""
        top, parts = self._root.path, PurePosixPath(name.replace("\\", "/")).parts
        endings = [Path(*parts[start:]) for start in range(max(len(parts) - 1, 1))]
        tried = [folder / ending for ending in endings for folder in (top, file.parent)]
        return os.path.relpath(next(filter(os.path.isfile, tried), tried[0]), top)
