"""For every format: what the data sets apart for validation or testing is not trained on."""

import os
import re
from collections.abc import Collection as Names
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unitrain.data.images.examples import Collection, Examples, evenly_spread, files_of, folders_of
from unitrain.data.images.formats.locating import Locator, bare_name
from unitrain.data.images.name_lists import (
    divides_all,
    files_about_splits,
    named_image,
    names_in,
    of_one_version,
    tables_with_splits,
)
from unitrain.data.root import Chosen, DataRoot
from unitrain.data.split_names import Split, SplitName, parse_split, split_of
from unitrain.errors import DataError

_PROBED_FILES = 2000
# Too short to divide data by, but enough for a warning, as in DUTS-TR beside DUTS-TE.
_SHORT_WORD = re.compile(r"(?<=[-_ ])(?:tr|te|ts|va)$", re.IGNORECASE)
_SHORT_WORDS = {"tr": "train", "te": "test", "ts": "test", "va": "val"}
_LEAST_NAMED_SHARE = 0.05


class _Claim(NamedTuple):
    """A file or a folder that puts some of the images read for training in a split."""

    split: Split
    source: Path
    marks: NDArray[np.bool_]
    missing: int = 0
    """How many more images it names."""


def with_held_out(
    collection: Collection, root: DataRoot, named: Chosen, classes: Names[str]
) -> Collection:
    """Divide the data by its lists of names and inner folders, or take their images out of it.

    `named` are the lists that the settings name.
    """
    whole, config = collection.train, root.config
    if not whole or (not any(named) and (config.val_fraction == 1 or root.all_are_classes)):
        return collection
    probed = whole.select(np.array(evenly_spread(np.arange(len(whole)), _PROBED_FILES), np.int64))
    if not (folders := folders_of(probed)):
        return collection
    given = [*named.train, *named.val]
    unread = [file for file in files_about_splits(root, folders) if file not in given]
    in_use = [*root.chosen.train, *root.chosen.val, *given]
    lists = {file: name.split for file, name in of_one_version(unread, in_use).items()}
    is_divided = collection.val is not None and not named.val
    sources = (root.name_of(x) for x in (*root.chosen.train, *named.train) if x.is_file())
    trained = {name.split for name in sources if name}
    # trainval has the validation images on purpose, and so may what the user names for training.
    needless = (
        {"val"} if named.val or (is_divided and (config.train or "trainval" in trained)) else set()
    )
    if is_divided or trained or named.train:
        needless |= {"train", "trainval"}
    wanted = {file: split for file, split in lists.items() if split not in needless}
    wanted.update((file, "val" if file in named.val else "train") for file in given)
    claims = [*_of_lists(wanted, whole, root), *_of_folders(whole, root, classes)]
    claims += _of_reader(collection, whole, root)
    for file in set(given) - {claim.source for claim in claims}:
        raise DataError(
            f"{root.shown([file])} names no image of {root.shown(root.chosen.train)}.",
            "A list only picks among the images that have labels there. For a file with labels "
            "of its own, use data=table or data=list.",
        )
    collection = _divided(collection, whole, claims, root, named)
    if collection.val is None and config.val_fraction and not config.val_every:
        doubts = (x for x in unread if divides_all(x) or split_of(x.stem) in ("val", "test"))
        unused = [x for x in doubts if lists.get(x) != "test"] + tables_with_splits(root)
        if not unused and not trained and collection.train:
            unused = _named_for_a_split(collection.train, root, classes)
        if unused := list(dict.fromkeys(unused)):
            root.notes.append(
                f"Validation is held out at random, though {root.relative(unused)} may give a "
                "split, so test images may be trained on. To use it, give data.train= and "
                "data.val= a folder each, or a file that lists the images' names."
            )
    return collection


def _named_for_a_split(examples: Examples, root: DataRoot, classes: Names[str]) -> list[Path]:
    """One folder or image for each split that the names suggest, as test_1.png does."""
    of_classes = {name.split for name in map(parse_split, classes) if name}
    chosen = {*root.chosen.train, *(folder for x in root.chosen.train for folder in x.parents)}

    @cache
    def innermost(path: Path) -> tuple[SplitName, Path] | None:
        if path in chosen or root.path not in path.parents:
            return None
        text = _SHORT_WORD.sub(lambda x: _SHORT_WORDS[x[0].lower()], path.name)
        name = parse_split(text if path.is_dir() else path.stem)
        return (name, path) if name and name.split not in of_classes else innermost(path.parent)

    rows = np.array(evenly_spread(np.arange(len(examples)), _PROBED_FILES), np.int64)
    found = list(filter(None, map(innermost, files_of(examples.select(rows)))))
    train = [path for name, path in found if name.split.startswith("train")]
    apart = [
        path
        for name, path in found
        if name.split in ("val", "test") and (train or not name.qualifier)
    ]
    is_split = max(_LEAST_NAMED_SHARE * len(rows), 2) <= len(apart) < len(rows)
    return [*train[:1], apart[0]] if is_split else []


def _divided(
    collection: Collection, whole: Examples, claims: list[_Claim], root: DataRoot, named: Chosen
) -> Collection:
    def marked(some: list[_Claim]) -> NDArray[np.bool_]:
        return reduce(np.logical_or, (claim.marks for claim in some), np.zeros(len(whole), bool))

    def shown(some: list[_Claim]) -> str:
        return root.relative(list(dict.fromkeys(claim.source for claim in some)))

    def usable(some: list[_Claim]) -> list[_Claim]:
        """If most of a list's images are elsewhere, those here are a poor sample of its split."""
        return [
            x for x in some if x.missing <= x.marks.sum() or x.source in (*named.train, *named.val)
        ]

    train, trainval, val, test = (
        [claim for claim in claims if claim.split == split]
        for split in ("train", "trainval", "val", "test")
    )
    if trainval and test and not train and not named.val:
        val = []
    if (apart := marked(val + test)).all() and not named.val:
        root.notes.append(
            f"Every training image is also in {shown(val + test)}, so that is no split of its own."
        )
        val, test, apart = [], [], ~apart
    if not apart.any() and not named.train:
        return collection
    source = root.sources.get("train") or root.shown(root.chosen.train or [root.path])
    needs_val = collection.val is None or named.val
    if held := (usable(val) or usable(test)) if needs_val else []:
        collection = replace(collection, val=whole.select(marked(held)))
        root.sources["val"] = f"the {held[0].split} images of {source}, by {shown(held)}"
    root.sources["train"] = f"{source}, less {apart.sum()} image(s) of {shown(val + test)}"
    reason = f"they are set apart from training by {shown(val + test)}"
    root.leave_out(files_of(whole.select(apart)), reason, expected=True)
    kept = ~apart
    if listed := [x for x in usable(train or trainval) if (x.marks & kept).any()]:
        kept &= marked(listed)
        root.sources["train"] = f"the train images of {source}, by {shown(listed)}"
        root.leave_out(files_of(whole.select(~kept)), "no split's list names them")
    root.use(claim.source for claim in claims if claim.source.is_file())
    for claim in (x for x in (*listed, *held) if x.missing):
        root.notes.append(f"{claim.missing} name(s) in {shown([claim])} fit no labelled image.")
    return replace(collection, train=whole.select(kept) or None)


def _of_lists(lists: dict[Path, Split], whole: Examples, root: DataRoot) -> Iterator[_Claim]:
    top = root.path / (root.config.image_folder or "")
    locator = cache(partial(Locator, top))  # Slow, and most test lists share no name with training.
    stems = {bare_name(file.name) for file in files_of(whole)} if lists else set()
    for file, split in lists.items():
        names = names_in(file)
        shared = (name for name in names if bare_name(name) in stems)
        images = {x for name in shared if (x := named_image(name, file, locator(), top))}
        if images and (marks := _among(whole, images)).any():
            yield _Claim(split, file, marks, max(len(names) - int(marks.sum()), 0))


def _of_folders(whole: Examples, root: DataRoot, classes: Names[str]) -> Iterator[_Claim]:
    """A folder such as test/ inside one that is trained on, unless it is a class."""
    sources = {source.absolute() for source in root.chosen.train if source.is_dir()}
    inner: dict[Path, Split] = {}
    for folder in map(Path.absolute, folders_of(whole) if sources else ()):
        above = [folder, *folder.parents]
        depth = next((n for n, each in enumerate(above) if each in sources), 0)
        for each in above[:depth]:
            is_class = root.config.name == "folder" and each.name in classes
            if (split := split_of(each.name)) in ("val", "test") and not is_class:
                inner[each] = split
    for split in sorted(set(inner.values())):
        own = {folder for folder in inner if inner[folder] == split}
        marks = np.array([not own.isdisjoint(x.absolute().parents) for x in files_of(whole)])
        yield from (_Claim(split, folder, marks) for folder in sorted(own))


def _of_reader(collection: Collection, whole: Examples, root: DataRoot) -> Iterator[_Claim]:
    """The splits that a label file states for its images, and a test file that validates."""
    for (file, split), images in root.stated_splits.items():
        if (marks := _among(whole, images)).any():
            yield _Claim(split, file, marks)
    tests = [x for x in root.chosen.val if x.is_file() and split_of(x.stem) == "test"]
    if tests and collection.val and not root.train_holds_val:
        yield _Claim("test", tests[0], _among(whole, list(files_of(collection.val))))


def _among(examples: Examples, images: Names[Path]) -> NDArray[np.bool_]:
    paths = set(map(os.path.abspath, images))
    return np.array([path in paths for path in map(os.path.abspath, files_of(examples))])
