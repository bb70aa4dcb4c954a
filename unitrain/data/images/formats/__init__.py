"""One reader for each way of storing labelled images."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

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
from unitrain.data.root import DataRoot
from unitrain.errors import ConfigError, DataError


def read_collection(root: DataRoot, complain: Complain) -> Collection:
    config, path = root.config, root.path
    max_bytes = config.max_unpacked_gb * 1e9
    root.use([path] if config.name not in ("folder", "list") else [])
    match config.name:
        case "sample" | "fashion_mnist":
            return read_fashion_mnist(path, max_bytes)
        case "cifar10" | "cifar100":
            return read_cifar(CIFAR[config.name], path, complain)
        case "folder":
            return read_folders(path, complain)
        case "list":
            collection = read_lists(path, complain)
        case "idx":
            collection = read_idx(path, max_bytes)
        case "numpy":
            collection = read_arrays(root.file or path, max_bytes)
    names_file = config.label_names or find_label_names(path)
    return replace(collection, classes=read_label_names(names_file)) if names_file else collection


def read_box_collection(root: DataRoot, needs_train: bool, complain: Complain) -> BoxCollection:
    """The same for data with boxes. Evaluation can do without a training split."""
    config, path = root.config, root.path
    root.use([path])
    if config.name == "coco":
        return read_coco(path, needs_train, complain)
    if config.name == "yolo":
        return read_yolo(path, config.label_names, needs_train, complain)
    names_file = config.label_names or find_label_names(path)
    classes = read_label_names(names_file) if names_file else None
    return read_voc(path, classes, needs_train, complain)


@contextlib.contextmanager
def opened(config: DataConfig, classes: Sequence[str]) -> Iterator[DataRoot]:
    """Fetch or unpack the data. If it cannot be read and looks like another format, say so."""
    root = DataRoot(config, config.root or _default_root(config), classes)
    try:
        yield root
    except DataError as error:
        if (other := apparent_format(root.path)) in (None, config.name):
            raise
        raise DataError(error.cause, f"{error.remedy} This looks like data={other}.") from None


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
