"""The folder that holds a dataset, and the choice of the files or folders of each split."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from unitrain.data.applicable_keys import WITH_FIXED_SPLITS
from unitrain.data.archives import unpack
from unitrain.data.config import DataConfig
from unitrain.data.images.decode import is_image_name
from unitrain.data.ledger import TEST_REASON, Ledger
from unitrain.data.listing import abridged, is_documentation, visible_entries
from unitrain.data.split_names import Split, SplitName, parse_split, split_of
from unitrain.errors import ConfigError, DataError

YAML_SUFFIXES = (".yaml", ".yml")

_YEAR = re.compile(r"(19|20)\d\d")


class Chosen(NamedTuple):
    """The files or folders of each split. Either may have none, and several are to be joined."""

    train: list[Path]
    val: list[Path]


class DataRoot(Ledger):
    """A reader finds its files through this, and tells it what it used and what it doubts."""

    def __init__(self, config: DataConfig, path: Path, classes: Collection[str] = ()) -> None:
        """`path` is `data.root`, or stands for it. `classes` are a trained model's."""
        self.config, self.classes = config, classes
        self.given = config.root or path
        if not path.exists():
            raise DataError(
                f"data.root is {path}, which does not exist.",
                f"Check the path. A relative one starts from {Path.cwd()}.",
            )
        self.file = None if path.is_dir() or not _is_label_file(path, config) else path
        """`data.root`, if it is one file and no archive. `path` is then the folder around it."""
        if self.file:
            self.given, path = path.parent, path.parent
        elif not path.is_dir():
            path = unpack(path, config.max_unpacked_gb * 1e9)
        self.top = path
        """The folder before any that only wraps it is entered."""
        self.path = path if self.file else _unwrapped(path, classes)
        self.chosen = Chosen([], [])
        self.sources: dict[str, str] = {}
        """Words for the source of train or val, where the `chosen` paths do not say it."""
        self.train_holds_val = False
        """Whether training is trainval, or all the data, so that validation must be taken out."""
        self.stated_splits: dict[tuple[Path, Split], list[Path]] = {}
        """The images that a label file itself puts in a split."""
        self.notes: list[str] = []
        """Doubts about the reading. Each is a warning."""
        self.flaws: list[DataError] = []
        """What check-data lists one by one, and training sums up as so many `flaws_summary`."""
        self.flaws_summary = "label(s) are flawed"
        super().__init__(self.path)

    def named(self) -> Chosen:
        """What `data.train` and `data.val` name, or the one file that `data.root` does."""
        named = Chosen(*(self._named(key) for key in Chosen._fields))
        if self.file and not named.train and self.file.suffix.lower() not in YAML_SUFFIXES:
            named.train.append(self.file)
        if both := set(named.train) & set(named.val):
            raise ConfigError(
                f"data.train and data.val both name {self.shown(both)}.",
                "To validate on the training data, leave data.val out and set data.val_fraction=0.",
            )
        return named

    @property
    def all_are_classes(self) -> bool:
        """data.train=. turns off all guesses about class folders."""
        return self.config.name == "folder" and Path() in (self.config.train or ())

    def choose(self, candidates: Iterable[Path], stated: Chosen | None = None) -> Chosen:
        """Pick each split's files or folders by their names, and leave the others out.

        `data.train` and `data.val` come first, and then what a file of the data has `stated`.
        One candidate that is named for no split is trained on, if none is named for that.
        """
        train, val = self.named()
        if stated:
            train, val = (
                train or [path for path in stated.train if path not in val],
                val or [path for path in stated.val if path not in train],
            )
        names = {path: self.name_of(path) for path in candidates if path not in (*train, *val)}
        groups: dict[str | None, dict[Path, SplitName]] = {}
        for path, name in names.items():
            groups.setdefault(name and name.split, {})[path] = name or SplitName("train", 0, "", "")
        if self.file:
            groups = {}
        if not train and (found := groups.get("train") or groups.get("trainval")):
            train = self._one_version(found, "train")
        elif not train and (train := list(groups.get(None, ())))[1:]:
            raise self._ambiguous(train, "train")
        holds_val = any((name := self.name_of(x)) and name.split == "trainval" for x in train)
        for split in ("test", "val") if holds_val else ("val", "test"):
            if not val and split in groups:
                val = self._one_version(groups[split], "val")
        self.train_holds_val = holds_val or (bool(train) and train == list(groups.get(None, ())))
        self.chosen = Chosen(train, val)
        self._leave_out_others(groups)
        return self.chosen

    def train_on_the_rest(self, folder: Path) -> None:
        """If only validation has a list, training has the folder's other images."""
        if not self.chosen.train and all(map(Path.is_file, self.chosen.val)):
            self.chosen.train.append(folder)
            self.train_holds_val = True

    def unlabelled(self, paths: Iterable[Path]) -> None:
        self.leave_out(paths, "they have no labels", expected=True)

    def shown(self, paths: Iterable[Path]) -> str:
        """Paths as the user knows them, even those in an archive."""
        inside = (self.given / os.path.relpath(path, self.top) for path in paths)
        return abridged([os.path.normpath(path) for path in inside], 4)

    def _named(self, key: str) -> list[Path]:
        paths = []
        for name in getattr(self.config, key) or ():
            tried = [folder / name for folder in (self.top, self.path)]
            # An archive's wrapping folder is gone from its path, but not from the user's mind.
            tried += [self.top.parent / name] * (name.parts[:1] == (self.top.name,))
            if not (path := next(filter(Path.exists, tried), None)):
                raise DataError(
                    f"data.{key} names {name}, which is not in {self.given}.",
                    f"Give a path relative to data.root, or set data.{key}=null.",
                )
            paths.append(path)
        return list(dict.fromkeys(paths))

    def name_of(self, path: Path) -> SplitName | None:
        """The innermost name with a split in it decides, as in train/_annotations.json."""
        parts = Path(os.path.relpath(path if path.is_dir() else path.with_suffix(""), self.path))
        return next(filter(None, map(parse_split, reversed(parts.parts))), None)

    def _one_version(self, names: dict[Path, SplitName], key: str) -> list[Path]:
        """Shards are joined. But train stands alone beside train_old, and so does the last year."""

        def preference(name: SplitName) -> tuple[bool, int, bool]:
            return bool(name.qualifier), name.rank, bool(name.number)

        best = min(map(preference, names.values()))
        names = {path: name for path, name in names.items() if preference(name) == best}
        if len({name.qualifier for name in names.values()}) > 1:
            raise self._ambiguous(list(names), key)
        if all(_YEAR.fullmatch(name.number) for name in names.values()):
            # COCO's years share their images, so joining them would train on val2017's.
            last = max(name.number for name in names.values())
            names = {path: name for path, name in names.items() if name.number == last}
        if len({(path.parent, name.number) for path, name in names.items()}) < len(names):
            raise self._ambiguous(list(names), key)
        return list(names)

    def _leave_out_others(self, groups: dict[str | None, dict[Path, SplitName]]) -> None:
        train, val = map(self.relative, self.chosen)
        for split, paths in groups.items():
            others = [path for path in paths if path not in (*self.chosen.train, *self.chosen.val)]
            if split == "test":
                self.leave_out(others, TEST_REASON, expected=True)
            elif split == "trainval" or (split == "val" and self.train_holds_val):
                self.leave_out(others, f"it overlaps with {train}", expected=True)
            elif split == "val":
                self.leave_out(others, f"validation is on {val}; data.val=[...] joins several")
            elif split is None:
                reason = f"training is on {train}; data.val= or data.train=[...] names other files"
                self.leave_out(others, reason)
            else:
                self.leave_out(others, f"training is on {train}; data.train=[...] joins several")

    def _ambiguous(self, paths: Sequence[Path], key: str) -> DataError:
        return DataError(
            f"{self.given} has several candidates for "
            f"{'training' if key == 'train' else 'validation'}: {self.relative(paths)}.",
            f"Name one, as in data.{key}={self.relative(paths[:1])}, or several in [ ]. "
            f"data.{'val' if key == 'train' else 'train'}= names the other split.",
        )

    def relative(self, paths: Sequence[Path]) -> str:
        return abridged([os.path.relpath(path, self.path) for path in paths], 4)


def _is_label_file(file: Path, config: DataConfig) -> bool:
    if config.name in ("folder", *WITH_FIXED_SPLITS):
        return config.name == "numpy" and file.suffix.lower() == ".npz"
    return file.suffix.lower() in (".json", ".jsonl", ".csv", ".tsv", ".txt", *YAML_SUFFIXES)


def _unwrapped(folder: Path, classes: Collection[str]) -> Path:
    """Go into each folder that is alone, unless it is a split or has images of its own."""
    entries = [each for each in visible_entries(folder) if not is_documentation(each.name)]
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].name in classes:
        return folder
    inner = Path(entries[0])
    if folder.resolve().is_relative_to(inner.resolve()) or split_of(inner.name):
        return folder
    has_images = any(is_image_name(each.name) for each in visible_entries(inner))
    return folder if has_images else _unwrapped(inner, classes)
