"""One reader for each way of storing labelled images."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from unitrain.data.archives import unpack
from unitrain.data.config import DataConfig
from unitrain.data.images.annotations import BoxCollection
from unitrain.data.images.examples import Collection, Complain
from unitrain.data.images.formats.arrays import read_arrays
from unitrain.data.images.formats.cifar import CIFAR, download_cifar, read_cifar
from unitrain.data.images.formats.coco import read_coco
from unitrain.data.images.formats.fashion_mnist import (
    SAMPLE,
    find_fashion_mnist,
    read_fashion_mnist,
)
from unitrain.data.images.formats.folders import read_folders
from unitrain.data.images.formats.idx import read_idx
from unitrain.data.images.formats.label_names import find_label_names, read_label_names
from unitrain.data.images.formats.layout import apparent_format
from unitrain.data.images.formats.lists import read_lists
from unitrain.data.images.formats.voc import read_voc
from unitrain.data.images.formats.yolo import read_yolo
from unitrain.errors import ConfigError, DataError


def read_collection(config: DataConfig, complain: Complain) -> Collection:
    """Find the data, fetch or unpack it if need be, and read it."""
    with _opened(config) as root:
        return _read_collection(config, root, complain)


def _read_collection(config: DataConfig, root: Path, complain: Complain) -> Collection:
    max_bytes = config.max_unpacked_gb * 1e9
    match config.name:
        case "sample" | "fashion_mnist":
            return read_fashion_mnist(root, max_bytes)
        case "cifar10" | "cifar100":
            return read_cifar(CIFAR[config.name], root, complain)
        case "folder":
            return read_folders(root, complain)
        case "list":
            collection = read_lists(root, complain)
        case "idx":
            collection = read_idx(root, max_bytes)
        case "numpy":
            collection = read_arrays(root, max_bytes)
    names_file = config.label_names or find_label_names(root)
    return replace(collection, classes=read_label_names(names_file)) if names_file else collection


def read_box_collection(config: DataConfig, needs_train: bool, complain: Complain) -> BoxCollection:
    """The same for data with boxes. Evaluation can do without a training split."""
    with _opened(config) as root:
        if config.name == "coco":
            return read_coco(root, needs_train, complain)
        if config.name == "yolo":
            return read_yolo(root, config.label_names, needs_train, complain)
        names_file = config.label_names or find_label_names(root)
        classes = read_label_names(names_file) if names_file else None
        return read_voc(root, classes, needs_train, complain)


@contextlib.contextmanager
def _opened(config: DataConfig) -> Iterator[Path]:
    """Yield the data's folder. If it cannot be read and looks like another format, say so."""
    root = _root(config)
    try:
        yield root
    except DataError as error:
        if (other := apparent_format(root)) in (None, config.name):
            raise
        raise DataError(error.cause, f"{error.remedy} This looks like data={other}.") from None


def _root(config: DataConfig) -> Path:
    root = config.root or _default_root(config)
    if not root.exists():
        raise DataError(
            f"data.root is {root}, which does not exist.",
            f"Check the path. A relative one starts from {Path.cwd()}.",
        )
    if not root.is_dir() and not (config.name == "numpy" and root.suffix.lower() == ".npz"):
        return unpack(root, config.max_unpacked_gb * 1e9)
    return root


def _default_root(config: DataConfig) -> Path:
    if config.name == "sample":
        return SAMPLE
    if config.name == "fashion_mnist":
        return find_fashion_mnist()
    if config.name in CIFAR:
        return download_cifar(CIFAR[config.name])
    raise ConfigError(
        f"data={config.name} needs data.root.", "Set it to the data's folder or archive."
    )
