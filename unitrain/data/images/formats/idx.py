"""IDX, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unitrain.data.images.examples import ArrayImages, Collection, Examples
from unitrain.data.images.formats.layout import entries_of
from unitrain.data.ledger import TEST_REASON
from unitrain.data.limits import check_unpacked_size
from unitrain.data.listing import visible_entries
from unitrain.data.root import DataRoot
from unitrain.errors import DataError

_UNSIGNED_BYTES = b"\0\0\x08"
_GZIP_MAGIC = b"\x1f\x8b"


def read_idx(root: DataRoot, max_bytes: float) -> Collection:
    train = _read_split(root, "train", max_bytes)
    val = _read_split(root, "val|valid|validation", max_bytes)
    val = val or _read_split(root, "t10k|test", max_bytes)
    tests = (x for x in entries_of(root.path) if re.search("t10k-|test-", x.name))
    root.leave_out(tests, TEST_REASON, expected=True)
    if train is None and val is None:
        raise DataError(
            f"{root.path} has no IDX files.",
            "Point data.root at the folder with train-images-idx3-ubyte and "
            "train-labels-idx1-ubyte, gzipped or not.",
        )
    return Collection(train, val)


def read_idx_array(path: Path, rank: int, max_bytes: float) -> NDArray[np.uint8]:
    remedy = "Download or copy the file again."
    try:
        with path.open("rb") as raw:
            # Browsers unzip downloads and keep the name, so the content decides.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            if file.read(4) != _UNSIGNED_BYTES + bytes([rank]):
                raise DataError(
                    f"{path} is not an IDX file of bytes in {rank} dimension(s).", remedy
                )
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            size = math.prod(shape)
            check_unpacked_size(path, size, max_bytes)
            content = file.read(size + 1)
    except (OSError, EOFError, MemoryError, zlib.error, struct.error) as error:
        raise DataError(f"{path} cannot be read: {error!r}.", remedy) from error
    if len(content) != size or not size:
        raise DataError(f"{path} does not hold the array of {shape} that it declares.", remedy)
    return np.frombuffer(content, np.uint8).reshape(shape)


def _read_split(root: DataRoot, split: str, max_bytes: float) -> Examples | None:
    image_file, label_file = (_find(root.path, split, kind) for kind in ("images", "labels"))
    if image_file is None and label_file is None:
        return None
    if image_file is None or label_file is None:
        missing = "labels" if image_file else "images"
        raise DataError(
            f"{image_file or label_file} has no file of {missing} beside it.", "Add it."
        )
    # An unpacked copy often lies beside each file.
    root.use(f"{file}{end}" for file in (image_file, label_file) for end in ("", ".gz"))
    pixels = read_idx_array(image_file, 3, max_bytes)
    labels = read_idx_array(label_file, 1, max_bytes)
    if len(pixels) != len(labels):
        raise DataError(
            f"{image_file} has {len(pixels)} images, but {label_file} has {len(labels)} labels.",
            "Use the two files of one dataset.",
        )
    return Examples.of(ArrayImages(pixels, image_file.name, label_file.name), labels)


def _find(root: Path, split: str, kind: str) -> Path | None:
    pattern = re.compile(rf"(\w.*-)?({split})-{kind}[-.]idx\d-ubyte(\.gz)?")
    files = [Path(entry) for entry in visible_entries(root) if pattern.fullmatch(entry.name)]
    if len({file.name.removesuffix(".gz").replace(".", "-") for file in files}) > 1:
        raise DataError(
            f"{root} has several sets of {kind}: {', '.join(file.name for file in files)}.",
            "Keep one dataset in the folder.",
        )
    return files[0] if files else None
