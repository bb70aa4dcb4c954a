"""Which files under `data.root` belong to which split."""

import logging
import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from unitrain.data.archives import unpack
from unitrain.data.config import DataConfig
from unitrain.data.listing import abridged, visible_entries
from unitrain.data.root import DataRoot
from unitrain.data.split_names import is_split_word, split_words
from unitrain.data.tables.records import TABLE_SUFFIXES, require_text_file
from unitrain.errors import ConfigError, DataError

logger = logging.getLogger(__name__)

_PLAIN_SUFFIXES = (".txt", ".text", ".md", ".raw", ".tokens")
_NOT_DATA = re.compile(r"readme|licen[cs]e|dataset_(infos?|dict)$|~\$", re.IGNORECASE)


def find_splits(config: DataConfig) -> tuple[list[Path], list[Path]]:
    """Return the files of training and of validation. One of the two lists may be empty."""
    root = _opened(config)
    suffixes = TABLE_SUFFIXES + (_PLAIN_SUFFIXES if config.name == "corpus" else (".txt",))

    def is_data(path: Path) -> bool:
        return path.suffix.lower() in suffixes and not _NOT_DATA.match(path.stem)

    named = [
        [file for x in paths for file in (filter(is_data, _files_in(x)) if x.is_dir() else [x])]
        for paths in DataRoot(config, root if root.is_dir() else root.parent).named()
    ]
    if not root.is_dir():
        return named[0] or [root], named[1]
    everything = list(_files_in(root))
    groups: dict[str | None, list[Path]] = {}
    for path in everything:
        if is_data(path) and path not in (*named[0], *named[1]):
            groups.setdefault(_split_of(path.relative_to(root)), []).append(path)
    if not groups and not any(named):
        raise DataError(
            f"{root} has no {', '.join(suffixes)} file. It holds {listed(everything, root)}.",
            "Save the data in one of these formats, or set data.root to its file.",
        )
    train = groups.get("train") or groups.get(None, [])
    val = next((groups[name] for name in ("val", "dev", "test") if name in groups), [])
    if not named[0] and "train" not in groups and len(train) > 1 and config.name != "corpus":
        raise DataError(
            f"{root} has several files, and none is named train: {listed(train, root)}.",
            "Set data.root to one of them, or name those for training with data.train=[...].",
        )
    train, val = named[0] or _one_version(train, root), named[1] or _one_version(val, root)
    if unused := sorted(set(everything) - {*train, *val}):
        expected = all(_NOT_DATA.match(x.stem) or x in groups.get("test", ()) for x in unused)
        level = logging.INFO if expected else logging.WARNING
        logger.log(level, "Not used in %s: %s.", root, listed(unused, root))
    return train, val


def listed(paths: Sequence[Path], root: Path | None = None) -> str:
    return abridged([str(path.relative_to(root) if root else path) for path in paths])


def _opened(config: DataConfig) -> Path:
    if (root := config.root) is None:
        raise ConfigError(f"data={config.name} needs data.root.", "Set it to a folder or a file.")
    if not (root := Path(root)).exists():
        raise DataError(f"data.root is {root}, which does not exist.", "Check the path.")
    if root.is_dir() or root.suffix.lower() in TABLE_SUFFIXES + _PLAIN_SUFFIXES:
        return root
    is_archive = root.suffix.lower() in (".zip", ".tar", ".tgz") or tarfile.is_tarfile(root)
    if not is_archive:
        require_text_file(root)
    if is_archive or zipfile.is_zipfile(root):
        return unpack(root, config.max_unpacked_gb * 1e9)
    return root


def _files_in(folder: Path) -> Iterator[Path]:
    for entry in visible_entries(folder):
        if not entry.is_dir():
            yield Path(entry)
        elif not folder.resolve().is_relative_to(Path(entry).resolve()):
            yield from _files_in(Path(entry))


def _split_of(relative: Path) -> str | None:
    """The outermost folder or file name with a split's word in it decides, as in sst_dev.tsv."""
    for part in relative.with_suffix("").parts:
        if words := [word for word in split_words(part) if word != "trainval"]:
            return words[-1]
    return None


def _one_version(files: list[Path], root: Path) -> list[Path]:
    """Shards are joined. But train.csv stands alone, beside train_old.csv or train_small.csv."""
    bare = [path for path in files if path.parent == root and is_split_word(path.stem)]
    if len(bare) > 1:
        raise DataError(
            f"{root} has one split twice: {listed(bare, root)}.",
            "Name one with data.train= or data.val=.",
        )
    return bare or files
