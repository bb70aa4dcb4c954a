"""One reader for each way of storing labelled images."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from unitrain.data.config import DataConfig
from unitrain.data.images.annotations import PLACEHOLDERS, BoxCollection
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
from unitrain.data.images.formats.labelme import labelme_files
from unitrain.data.images.formats.layout import apparent_format
from unitrain.data.images.formats.lists import read_lists
from unitrain.data.images.formats.voc import voc_files
from unitrain.data.images.formats.yolo import read_yolo
from unitrain.data.root import DataRoot
from unitrain.errors import ConfigError, DataError


def read_collection(root: DataRoot, complain: Complain) -> Collection:
    config = root.config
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
    names_file = config.label_names or find_label_names(root.path)
    is_beside_file = config.name == "numpy" and root.file and not config.label_names
    if not names_file or names_file in root.chosen.train or is_beside_file:
        return collection
    root.use([names_file])
    splits = (split for split in (collection.train, collection.val) if split)
    needed = max(int(split.labels.max()) + 1 for split in splits)
    names = read_label_names(names_file, lambda: needed, root.classes)
    return replace(collection, classes=names, numbered=True)


def read_box_collection(root: DataRoot, needs_train: bool, complain: Complain) -> BoxCollection:
    """The same for data with boxes. Evaluation can do without a training split."""
    config = root.config
    if config.name == "coco":
        return read_coco(root, needs_train, complain)
    if config.name == "yolo":
        return read_yolo(root, needs_train, complain)
    files = voc_files(root) if config.name == "voc" else labelme_files(root)
    train, val = files.read(needs_train, complain)
    used = {name for each in (train, val) if each for name in each.annotations.names}
    # CVAT and labelme2voc list the background among the classes, so their files are not read.
    root.leave_out(
        (root.path / name for name in ("labelmap.txt", "class_names.txt", "label.txt")),
        "the classes are the names in use; data.label_names= would set their order",
        expected=True,
    )
    usual = (root.path / name for name in ("label_list.txt", "labels.txt", "classes.txt"))
    if not (names_file := config.label_names or next(filter(Path.is_file, usual), None)):
        return BoxCollection(train, val, tuple(sorted(used)))
    root.use([names_file])
    names = read_label_names(names_file, known=used)
    return BoxCollection(train, val, tuple(x for x in names if x in used or x not in PLACEHOLDERS))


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
