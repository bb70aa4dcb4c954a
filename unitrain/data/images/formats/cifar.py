"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton), in the binary and the Python version."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unitrain.data.images.examples import ArrayImages, Collection, Complain, Examples, Integers
from unitrain.data.images.formats.folders import read_folders
from unitrain.data.images.formats.label_names import read_label_names
from unitrain.data.listing import subfolders
from unitrain.data.pickles import read_pickled_dict
from unitrain.data.root import DataRoot
from unitrain.errors import DataError
from unitrain.utils.cache import download

logger = logging.getLogger(__name__)

URL = "https://www.cs.toronto.edu/~kriz"
_IMAGE_BYTES = 3 * 32 * 32
_REMEDY = "Download the dataset again, and check whether it is CIFAR-10 or CIFAR-100."


@dataclass(frozen=True)
class Cifar:
    """What differs between the two datasets. Binary batches add `.bin` to the file names."""

    archive: str
    sha256: str
    train_files: tuple[str, ...]
    test_file: str
    label_bytes: int
    """How many precede each binary image. The last of them is the fine label."""
    binary_names_file: str
    pickled_names_file: str
    pickled_key_prefix: str


CIFAR = {
    "cifar10": Cifar(
        archive="cifar-10-binary.tar.gz",
        sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        train_files=tuple(f"data_batch_{number}" for number in range(1, 6)),
        test_file="test_batch",
        label_bytes=1,
        binary_names_file="batches.meta.txt",
        pickled_names_file="batches.meta",
        pickled_key_prefix="",
    ),
    "cifar100": Cifar(
        archive="cifar-100-binary.tar.gz",
        sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        train_files=("train",),
        test_file="test",
        label_bytes=2,
        binary_names_file="fine_label_names.txt",
        pickled_names_file="meta",
        pickled_key_prefix="fine_",
    ),
}


def download_cifar(cifar: Cifar) -> Path:
    return download(f"{URL}/{cifar.archive}", cifar.archive, cifar.sha256)


def read_cifar(cifar: Cifar, root: DataRoot, complain: Complain) -> Collection:
    if (root.path / "train").is_dir():  # Many copies have been converted to image files.
        return read_folders(root, complain)
    for folder in (root.path, *subfolders(root.path)):
        for suffix in (".bin", ""):
            train = [folder / f"{name}{suffix}" for name in cifar.train_files]
            if train[0].is_file():
                root.use([folder])
                return Collection(
                    train=_read_split(cifar, train),
                    val=_read_split(cifar, [folder / f"{cifar.test_file}{suffix}"]),
                    classes=_read_names(cifar, folder),
                )
    first = cifar.train_files[0]
    raise DataError(
        f"{root.path} has neither {first}.bin nor {first}.",
        f"Point data.root at {cifar.archive}, the Python version's archive, or either's folder.",
    )


def _read_split(cifar: Cifar, files: list[Path]) -> Examples:
    read = _read_binary if files[0].suffix == ".bin" else _read_pickled
    for file in files:
        if not file.is_file():
            raise DataError(f"{file} is missing.", _REMEDY)
    planes, labels = map(np.concatenate, zip(*(read(cifar, file) for file in files), strict=True))
    pixels = np.ascontiguousarray(planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    source = files[0].name if len(files) == 1 else f"{files[0].name} to {files[-1].name}"
    return Examples.of(ArrayImages(pixels, source, source), labels)


def _read_binary(cifar: Cifar, file: Path) -> tuple[NDArray[np.uint8], Integers]:
    try:
        content = np.fromfile(file, np.uint8)
    except OSError as error:
        raise DataError(f"{file} cannot be read: {error.strerror}.", _REMEDY) from error
    record_bytes = cifar.label_bytes + _IMAGE_BYTES
    if not content.size or content.size % record_bytes:
        raise DataError(f"{file} is not made of whole records of {record_bytes} bytes.", _REMEDY)
    records = content.reshape(-1, record_bytes)
    return records[:, cifar.label_bytes :], records[:, cifar.label_bytes - 1].astype(np.int64)


def _read_pickled(cifar: Cifar, file: Path) -> tuple[NDArray[np.uint8], Integers]:
    content, key = read_pickled_dict(file), f"{cifar.pickled_key_prefix}labels"
    planes, labels = np.asarray(content.get("data")), np.ravel(content.get(key, []))
    has_images = planes.dtype == np.uint8 and planes.shape == (len(labels), _IMAGE_BYTES)
    if not has_images or labels.dtype.kind not in "iu":
        raise DataError(f"{file} does not hold CIFAR's `data` and `{key}`.", _REMEDY)
    return planes, labels.astype(np.int64)


def _read_names(cifar: Cifar, folder: Path) -> tuple[str, ...] | None:
    text, pickled = folder / cifar.binary_names_file, folder / cifar.pickled_names_file
    if text.is_file():
        return read_label_names(text)
    key = f"{cifar.pickled_key_prefix}label_names"
    if pickled.is_file() and (names := read_pickled_dict(pickled).get(key)):
        return tuple(map(str, names))
    logger.warning("%s has no class names, so the classes are known by their numbers.", folder)
    return None
