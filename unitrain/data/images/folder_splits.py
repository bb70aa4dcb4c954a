"""Splits that show only in the images' paths: as in cat/train/ and cat/val/."""

import functools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from unitrain.data.images.examples import Collection, evenly_spread, files_of
from unitrain.data.ledger import TEST_REASON
from unitrain.data.listing import subfolders
from unitrain.data.root import DataRoot
from unitrain.data.split_names import parse_split, split_folders

_PROBED_FILES = 2000


def divided_by_folders(collection: Collection, root: DataRoot) -> Collection:
    """Where nothing else divides the data, the folders that its images lie in may."""
    whole, sources = collection.train, root.chosen.train
    if (
        not whole
        or collection.val is not None
        or root.config.train
        or any(map(root.name_of, sources))
    ):
        return collection

    @functools.cache
    def split_at(folder: Path) -> str:
        inside = Path(os.path.relpath(folder, root.path))
        if not inside.parts or inside.parts[0] == ".." or not folder.is_dir():
            return ""
        name = parse_split(folder.name)
        is_split = name and folder in split_folders(subfolders(folder.parent))
        return (
            name.split.replace("trainval", "train")
            if name and is_split
            else split_at(folder.parent)
        )

    probed = whole.select(np.array(evenly_spread(np.arange(len(whole)), _PROBED_FILES), np.int64))
    if not {"val", "test"} & {split_at(file.parent) for file in files_of(probed)}:
        return collection
    splits = np.array([split_at(file.parent) for file in files_of(whole)])
    held = "val" if "val" in splits else "test"
    train, val = whole.select(np.isin(splits, ("train", ""))), whole.select(splits == held)
    # valid/ beside invalid/ is a class, and its images have one label.
    is_paired = 2 * np.count_nonzero(splits == "train") > len(train)
    if not train or not (is_paired or len(np.unique(val.labels)) > 1):
        return collection
    if held == "val":
        root.leave_out(files_of(whole.select(splits == "test")), TEST_REASON, expected=True)
    source = root.shown(sources or [root.path])
    root.sources = {
        "train": f"the rest of {source}",
        "val": f"the {held} folders of {source}",
    }
    return replace(collection, train=train, val=val)
