"""One reader for each way of storing labelled images."""

from pathlib import Path

from unitrain.data.config import DataConfig
from unitrain.data.examples import Collection, Complain
from unitrain.data.formats.fashion_mnist import SAMPLE, find_fashion_mnist, read_fashion_mnist
from unitrain.data.formats.folders import read_folders
from unitrain.data.formats.idx import read_idx
from unitrain.errors import ConfigError, DataError


def read_collection(config: DataConfig, complain: Complain) -> Collection:
    max_bytes = config.max_unpacked_gb * 1e9
    match config.name:
        case "sample":
            return read_fashion_mnist(SAMPLE, max_bytes)
        case "fashion_mnist":
            return read_fashion_mnist(config.root or find_fashion_mnist(), max_bytes)
        case "idx":
            return read_idx(_root(config), max_bytes)
    return read_folders(_root(config), complain)


def _root(config: DataConfig) -> Path:
    if config.root is None:
        raise ConfigError(f"data={config.name} needs data.root.", "Set it to the data's folder.")
    if not config.root.is_dir():
        raise DataError(f"data.root is {config.root}, which is not a folder.", "Check the path.")
    return config.root
