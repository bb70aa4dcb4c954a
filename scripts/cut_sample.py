"""Cut the shipped sample from Fashion-MNIST: the first images of each class, unchanged.

Run `python scripts/cut_sample.py` to write it to unitrain/data/images/sample/ again.
"""

import gzip
import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unitrain.data.images.formats.fashion_mnist import CLASSES, SAMPLE, find_fashion_mnist
from unitrain.data.images.formats.idx import read_idx_array

IMAGES_PER_CLASS = {"train": 350, "t10k": 100}


def write_idx(path: Path, array: NDArray[np.uint8]) -> None:
    header = struct.pack(f">HBB{array.ndim}I", 0, 0x08, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.tobytes(), mtime=0))


def main() -> None:
    source = find_fashion_mnist()
    for split, count in IMAGES_PER_CLASS.items():
        image_file, label_file = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
        images = read_idx_array(source / image_file, rank=3, max_bytes=math.inf)
        labels = read_idx_array(source / label_file, rank=1, max_bytes=math.inf)
        firsts = [np.flatnonzero(labels == label)[:count] for label in range(len(CLASSES))]
        rows = np.sort(np.concatenate(firsts))
        write_idx(SAMPLE / image_file, images[rows])
        write_idx(SAMPLE / label_file, labels[rows])


if __name__ == "__main__":
    main()
