"""Which files under `data.root` belong to which split."""

import logging
import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from unitrain.data.archives import unpack
from unitrain.data.config import DataConfig
from unitrain.data.listing import visible_entries
from unitrain.data.text.records import TABLE_SUFFIXES, require_text_file
from unitrain.errors import ConfigError, DataError

logger = logging.getLogger(__name__)

_SPLIT_WORDS = {
    "train": "train|training|trainset|训练集?",
    "val": "val|valid|validation|valset|eval|验证集?",
    "dev": "dev|devset|开发集",
    "test": "test|testing|testset|测试集?",
}
_PLAIN_SUFFIXES = (".txt", ".text", ".md", ".raw", ".tokens")
_NOT_DATA = re.compile(r"readme|licen[cs]e|dataset_(infos?|dict)$|~\$", re.IGNORECASE)
_SHOWN = 8


def find_splits(config: DataConfig) -> tuple[list[Path], list[Path]]:
    """Return the files of training and of validation. One of the two lists may be empty."""
    root = _opened(config)
    if not root.is_dir():
        return [root], []
    suffixes = TABLE_SUFFIXES + (_PLAIN_SUFFIXES if config.name == "corpus" else (".txt",))
    everything = list(_files_in(root))
    groups: dict[str | None, list[Path]] = {}
    for path in everything:
        if path.suffix.lower() in suffixes and not _NOT_DATA.match(path.stem):
            groups.setdefault(_split_of(path.relative_to(root)), []).append(path)
    if not groups:
        raise DataError(
            f"{root} has no {', '.join(suffixes)} file. It holds {listed(everything, root)}.",
            "Save the data in one of these formats, or set data.root to its file.",
        )
    train = groups.get("train") or groups.get(None, [])
    val = next((groups[name] for name in ("val", "dev", "test") if name in groups), [])
    if "train" not in groups and len(train) > 1 and config.name != "corpus":
        raise DataError(
            f"{root} has several files, and none is named train: {listed(train, root)}.",
            "Set data.root to one of them, or move those for training into a folder train/.",
        )
    train, val = _one_version(train, root), _one_version(val, root)
    if unused := sorted(set(everything) - {*train, *val}):
        expected = all(_NOT_DATA.match(x.stem) or x in groups.get("test", ()) for x in unused)
        level = logging.INFO if expected else logging.WARNING
        logger.log(level, "Not used in %s: %s.", root, listed(unused, root))
    return train, val


def listed(paths: Sequence[Path], root: Path | None = None) -> str:
    names = [str(path.relative_to(root) if root else path) for path in paths[:_SHOWN]]
    more = f" and {len(paths) - _SHOWN} more" if len(paths) > _SHOWN else ""
    return (", ".join(names) or "nothing") + more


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
        spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", part).lower()
        found = {
            match.start(): name
            for name, words in _SPLIT_WORDS.items()
            for match in re.finditer(f"(?<![a-z])({words})(?![a-z])", spaced)
        }
        if found:
            return found[max(found)]
    return None


def _one_version(files: list[Path], root: Path) -> list[Path]:
    """Shards are joined. But train.csv stands alone, beside train_old.csv or train_small.csv."""
    bare = [
        path
        for path in files
        if path.parent == root and re.fullmatch("|".join(_SPLIT_WORDS.values()), path.stem.lower())
    ]
    if len(bare) > 1:
        raise DataError(f"{root} has one split twice: {listed(bare, root)}.", "Keep one of them.")
    return bare or files
