"""Telling the folders of splits from the folders of classes."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from unitrain.data.images.decode import is_image_name
from unitrain.data.images.formats.layout import files_in, folders_named, split_lists
from unitrain.data.images.formats.locating import without_roles
from unitrain.data.listing import abridged, subfolders, visible_entries
from unitrain.data.root import Chosen, DataRoot
from unitrain.data.split_names import parse_split, split_folders, split_of
from unitrain.errors import DataError


class Source(NamedTuple):
    folder: Path
    """It holds the class folders."""
    listing: Path | None = None
    """It names the images to take, if that is not all."""


def choose_folders(root: DataRoot) -> tuple[list[list[Source]], list[Path]]:
    """Return the sources of training and of validation, and the folders that are no classes."""
    named = root.named()
    if root.path in named.train or root.all_are_classes:
        splits, candidates = named.val, []
    else:
        splits = splits_in(root.path)
        if not any(_is_for_training(root, each) for each in splits):
            splits += _nested_splits(root, splits)
        splits += [inner for each in splits for inner in _splits_among_classes(each)]
        _require_class_folders(root, splits)
        candidates = _labelled(root, splits)
    if not splits and not named.train:
        candidates = [each for each in split_lists(root.path) if split_of(each.stem)]
    others = [each for each in subfolders(root.path) if each not in (*splits, *named.val)]
    if not named.train and not any(_is_for_training(root, each) for each in candidates):
        # Beside a lone validation split, the rest is its classes, or a folder of them.
        wanted = {name for each in (*candidates, *named.val) for name in _class_names(each)}
        alike = [each for each in others if wanted & _class_names(each)]
        is_rest = not wanted or wanted & {each.name for each in others}
        candidates = [each for each in candidates if each.is_dir()]
        candidates += [_whole(root)] if is_rest else alike
    else:
        rest = [each for each in others if not any(x.is_relative_to(each) for x in candidates)]
        if root.path not in named.train and not any(map(Path.is_file, (*candidates, *named.train))):
            known = {name for each in (*candidates, *named.train) for name in _class_names(each)}
            candidates += [each for each in rest if known & _class_names(each)]
            root.leave_out(
                set(rest) - set(candidates), "neither a split nor a folder of its classes"
            )
    chosen = root.choose(candidates)
    if chosen == Chosen([root.path], []) and not named.train:
        _doubt_classes(root)
    if not named.train:
        _doubt_test_class(root, chosen, splits)
    known = {*root.classes, *(name for each in chosen.train for name in _class_names(each))}

    def source(path: Path) -> Source:
        if path.is_dir():
            return Source(_inner(path, known))
        return Source(next(iter(folders_named("images", root.path)), root.path), path)

    return [list(map(source, paths)) for paths in chosen], [*splits, *named.val]


def splits_in(folder: Path) -> list[Path]:
    inside = subfolders(folder)
    plain = split_folders(inside)

    def twins(each: Path) -> list[Path]:
        names = _class_names(each)
        return [other for other in inside if other != each and names & _class_names(other)]

    named = [each for each in inside if parse_split(each.name)]
    splits = [each for each in named if each in plain or set(twins(each)) & set(named)]
    kinds = {name.split for each in splits if (name := parse_split(each.name))}
    if len(kinds) > 1 or len(splits) == len(inside):
        return splits
    # Beside bus/ and car/, train/ is a class: it has images, or the same folders as they have.
    return [each for each in splits if _class_names(each) and len(twins(each)) < 2]


def _nested_splits(root: DataRoot, known: list[Path]) -> list[Path]:
    """Those in the one folder that has any, where other folders keep it from being unwrapped."""
    found = [
        splits
        for folder in subfolders(root.path)
        if folder not in known
        and (splits := split_folders(subfolders(folder)) or splits_in(_inner(folder)))
        and any(map(_class_names, splits))
    ]
    if len(found) > 1 and not root.config.train:
        raise DataError(
            f"{root.given} holds several datasets: {root.relative([x[0].parent for x in found])}.",
            "Point data.root at one, or name the splits with data.train= and data.val=.",
        )
    return found[0] if len(found) == 1 else []


def _labelled(root: DataRoot, splits: list[Path]) -> list[Path]:
    """Leave out a test split that has its images loose, or in a folder that is no class."""
    tests = [each for each in splits if (name := root.name_of(each)) and name.split == "test"]
    classes = {name for each in splits if each not in tests for name in _class_names(each)}
    trained = {name for x in splits if _is_for_training(root, x) for name in _class_names(x)}
    classes -= {"images"} - trained
    bare = [
        each
        for each in tests
        if len(tests) < len(splits) and len(names := _class_names(each)) < 2 and not names & classes
    ]
    root.unlabelled(bare)
    # ImageNet and Tiny ImageNet keep the labels of val/ in a file.
    flat = [
        each
        for each in splits
        if trained and split_of(each.name) == "val" and each not in root.named().val
        if _class_names(each) <= {"images"} - trained and files_in(each)
    ]
    root.leave_out(
        flat, "they are in no class folders; sort them into such, or list them for data=list"
    )
    return [each for each in splits if each not in (*bare, *flat)]


def _splits_among_classes(split: Path) -> list[Path]:
    """As train/val/ is, if it has folders for the classes beside it."""
    inside = subfolders(_inner(split))
    named = (each for each in inside if split_of(each.name) in ("val", "test"))
    return [x for x in named if _class_names(x) & {other.name for other in inside if other != x}]


def _require_class_folders(root: DataRoot, splits: list[Path]) -> None:
    train = [each for each in splits if _is_for_training(root, each)]
    if len(train) > 1 and all(_has_images(x) and not split_of(x.name) for x in train):
        raise DataError(
            f"{root.relative(train)} in {root.given} each name a class and a split at once.",
            "Move the images to folders like train/cats/ and test/cats/, or set data.train=. to "
            "make every folder a class.",
        )


def _whole(root: DataRoot) -> Path:
    """The root, or its images/ if that has the classes and the other folders have no images."""
    for images in folders_named("images", root.path):
        others = [each for each in subfolders(root.path) if each != images]
        if others and _class_names(images) and not any(map(files_in, others)):
            return images
    return root.path


def _is_for_training(root: DataRoot, path: Path) -> bool:
    return (name := root.name_of(path)) is not None and name.split in ("train", "trainval")


def _doubt_classes(root: DataRoot) -> None:
    classes = subfolders(root.path)
    others = without_roles(each.name for each in classes if each.name.lower() != "masks")
    if len(classes) > 1 and folders_named("images", root.path) and not others:
        raise DataError(
            f"{root.given} has the folders {root.relative(classes)}, which are no classes.",
            "For labels in a file, use data=table or data=list, and for masks, data=masks. "
            "data.train=. makes every folder a class.",
        )
    inner = [_class_names(each) - {"masks"} for each in classes]
    shared = sorted(set.intersection(*inner)) if len(inner) > 1 else []
    if len(shared) > 1 and not any(map(split_of, shared)):
        root.notes.append(
            f"The classes are {root.relative(classes)}, and each has the folders "
            f"{abridged(shared, 3)}. If those are the classes, name the splits with "
            "data.train= and data.val=."
        )


def _doubt_test_class(root: DataRoot, chosen: Chosen, splits: list[Path]) -> None:
    """A class that validation has too is a class for certain."""
    certain = {*root.classes, *(name for each in chosen.val for name in _class_names(each))}
    folders = (x for each in chosen.train if each.is_dir() for x in subfolders(_inner(each)))
    for each in folders:
        if split_of(each.name) == "test" and each.name not in certain and each not in splits:
            root.notes.append(f"{each} is read as a class. If it is a split, move it away.")


def _inner(split: Path, classes: Collection[str] = ()) -> Path:
    """Archives often wrap a split once more, as in seg_train/seg_train/."""
    inside = subfolders(split)
    if len(inside) != 1 or inside[0].name in classes or inside[0].is_symlink():
        return split
    wraps = parse_split(inside[0].name) or not _has_images(inside[0])
    return _inner(inside[0], classes) if wraps and subfolders(inside[0]) else split


def _class_names(folder: Path) -> set[str]:
    """A class with images of its own may have a folder more, which does not count."""
    inside = subfolders(_inner(folder)) if folder.is_dir() else []
    return set() if len(inside) == 1 and _has_images(folder) else {x.name for x in inside}


def _has_images(folder: Path) -> bool:
    return any(is_image_name(entry.name) for entry in visible_entries(folder))
