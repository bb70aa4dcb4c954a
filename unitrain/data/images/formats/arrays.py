"""NumPy arrays of images and labels: one `.npz` file, or a folder of `.npy` files."""

import logging
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unitrain.data.images.examples import ArrayImages, Collection, Examples, Integers
from unitrain.data.limits import check_unpacked_size
from unitrain.data.listing import abridged, visible_entries
from unitrain.data.root import DataRoot
from unitrain.data.split_names import words_for
from unitrain.errors import DataError

logger = logging.getLogger(__name__)

_Arrays = Mapping[str, NDArray[Any]]


def read_arrays(root: DataRoot, max_bytes: float) -> Collection:
    files = [root.file] if root.file else [Path(entry) for entry in visible_entries(root.path)]
    root.use(file for file in files if file.suffix.lower() in (".npy", ".npz"))
    arrays: dict[str, NDArray[Any]] = {}
    for file in files:
        for name, array in _load(file, max_bytes).items():
            if arrays.setdefault(name.lower(), array) is not array:
                raise DataError(
                    f"{root.given} has several arrays named {name}.",
                    "Name them by split, like x_train and x_val, or point data.root at one file.",
                )
    train, val = (
        next(filter(None, (_find_split(arrays, word) for word in words)), None)
        for words in ((*words_for("train"), ""), words_for("val", "dev", "test"))
    )
    if train is None and val is None:
        raise DataError(
            f"{root.given} has no arrays of images and labels. It has: {abridged([*arrays])}.",
            "Name them x_train, y_train, x_val and y_val, or just x and y.",
        )
    if unused := [name for name in arrays if name not in (*(train or ()), *(val or ()))]:
        shapes = abridged([f"{name} {arrays[name].shape}" for name in unused])
        root.notes.append(f"Left out {len(unused)} array(s), in neither split: {shapes}.")
    return Collection(
        train=_examples(arrays, *train) if train else None,
        val=_examples(arrays, *val) if val else None,
    )


def _load(file: Path, max_bytes: float) -> _Arrays:
    try:
        if file.suffix.lower() == ".npy":
            return {file.stem: np.asarray(np.load(file, mmap_mode="r", allow_pickle=False))}
        if file.suffix.lower() != ".npz":
            return {}
        with zipfile.ZipFile(file) as archive:
            check_unpacked_size(file, sum(item.file_size for item in archive.infolist()), max_bytes)
        with np.load(file, allow_pickle=False) as content:
            return {name: np.asarray(array) for name, array in content.items()}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        # NumPy's own message advises allow_pickle, which would let the file run code.
        raise DataError(
            f"{file} is damaged, or holds Python objects, which are never loaded.",
            "Save arrays of numbers with numpy.save or numpy.savez.",
        ) from error


def _find_split(arrays: _Arrays, split: str) -> tuple[str, str] | None:
    """The names of a split's images and labels."""
    for kinds in (("x", "y"), ("images", "labels")):
        for pattern in ("{kind}_{split}", "{split}_{kind}"):
            images, labels = (pattern.format(kind=kind, split=split).strip("_") for kind in kinds)
            if images in arrays:
                if labels not in arrays:
                    raise DataError(f"There is an array {images}, but no {labels}.", "Add it.")
                return images, labels
    return None


def _examples(arrays: _Arrays, image_name: str, label_name: str) -> Examples:
    pixels = _as_bytes(image_name, _channels_last(image_name, arrays[image_name]))
    labels = _as_labels(label_name, arrays[label_name])
    if len(pixels) != len(labels):
        raise DataError(
            f"{image_name} has {len(pixels)} images, but {label_name} has {len(labels)} labels.",
            "Give each image one label.",
        )
    return Examples.of(ArrayImages(pixels, image_name, label_name), labels)


def _channels_last(name: str, images: NDArray[Any]) -> NDArray[Any]:
    if images.size and images.ndim == 3:
        return images
    if images.size and images.ndim == 4:
        for candidate in (images, images.transpose(0, 2, 3, 1)):
            if candidate.shape[3] in (1, 3):
                return candidate[..., 0] if candidate.shape[3] == 1 else candidate
    raise DataError(
        f"{name} has the shape {images.shape}, which is not that of a stack of images.",
        "Use (N, H, W), (N, H, W, C) or (N, C, H, W), with 1 or 3 channels.",
    )


def _as_bytes(name: str, images: NDArray[Any]) -> NDArray[np.uint8]:
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind in "biuf" and images.min() >= 0:
        if images.max() <= 1:
            logger.warning("%s has values from 0 to 1. Rounding them to 256 levels.", name)
            return np.asarray(np.rint(images * np.float32(255)), np.uint8)
        if images.max() <= 255 and np.array_equal(images, pixels := images.astype(np.uint8)):
            return pixels
    raise DataError(
        f"{name} holds {images.dtype} values that are neither whole numbers from 0 to 255 "
        "nor fractions from 0 to 1.",
        "Save the pixels as uint8, before any normalisation. "
        "For other data, give the Trainer a dataset of your own.",
    )


def _as_labels(name: str, labels: NDArray[Any]) -> Integers:
    if labels.dtype.kind in "biuf":
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = labels[:, 0]
        elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
            labels = labels.argmax(axis=1)
        if labels.ndim == 1 and np.isfinite(labels).all() and not (labels % 1).any():
            return labels.astype(np.int64)
    raise DataError(
        f"{name}, of shape {labels.shape} and type {labels.dtype}, does not hold class numbers.",
        "Give each image one whole number, or a one-hot row. Names go in data.label_names.",
    )
