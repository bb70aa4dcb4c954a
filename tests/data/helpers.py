"""Small datasets on disk, in which each image's grey level tells which image it is."""

import gzip
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from unitrain.data import DataConfig, load_data


def collate(samples):
    rows = [s if isinstance(s, dict) else {"image": s[0], "label": s[1]} for s in samples]
    return {key: np.stack([row[key] for row in rows]) for key in rows[0]}


def write_image(path: Path, level: int) -> Path:
    """Write a lossless image of one grey level, whatever the suffix says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), (level,) * 3).save(path, "PNG")
    return path


def write_images(root: Path, levels: dict[str, int]) -> Path:
    for name, level in levels.items():
        write_image(root / name, level)
    return root


def idx_bytes(array) -> bytes:
    array = np.asarray(array, np.uint8)
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def idx_files(pixels, labels) -> dict[str, bytes]:
    """The four gzipped files of an MNIST-like dataset whose two splits are the same."""
    return {
        f"{split}-{kind}-ubyte.gz": gzip.compress(idx_bytes(array))
        for split in ("train", "t10k")
        for kind, array in (("images-idx3", pixels), ("labels-idx1", labels))
    }


def write_files(root: Path, files: dict[str, bytes]) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content)
    return root


def load(name, root, *, seed=0, classes=None, num_classes=None, **settings):
    """Load data without normalisation, so that a pixel's value is its level over 255."""
    config = DataConfig(name=name, root=root, mean=(0.0,), std=(1.0,), **settings)
    return load_data(config, seed=seed, classes=classes, num_classes=num_classes)


def pixels_of(sample):
    return np.rint(sample["image"] * 255).astype(int)


def contents(dataset) -> list[tuple[int, int]]:
    """The grey level and the label of each sample."""
    samples = (dataset[index] for index in range(len(dataset)))
    return [(int(pixels_of(sample)[0, 0, 0]), sample["label"]) for sample in samples]
