"""Counting the files under a folder that a reader did not use."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from unitrain.data.images.decode import is_image_name
from unitrain.data.inventory import LeftOut
from unitrain.data.listing import abridged, is_documentation, visible_entries
from unitrain.data.split_names import split_of
from unitrain.errors import DataError

TEST_REASON = "a test split serves only as validation, where there is no other"

_LABEL_SUFFIXES = (".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv", ".yaml", ".yml", ".names")
_DEFAULT_REASONS = {
    "image": "in no split that is read",
    "label file": "in no split that is read",
    "other file": "not in a format that is read",
    "empty folder": "nothing is there",
    "unreadable folder": "it cannot be listed",
}
_MOST_LIST_BYTES = 2**25


class Ledger:
    def __init__(self, root: Path) -> None:
        self._root = _key(root)
        self._used: list[Iterable[Path | str]] = []
        self._reasons: dict[str, tuple[str, bool]] = {}

    def use(self, paths: Iterable[Path | str]) -> None:
        """Mark files, or whole folders, as read. `paths` is consumed only when they are counted."""
        self._used.append(paths)

    def leave_out(self, paths: Iterable[Path], reason: str, *, expected: bool = False) -> None:
        """Give the reason for whatever is not read at or under these paths. The first one holds."""
        for path in paths:
            self._reasons.setdefault(_key(path), (reason, expected))

    def share_reason(self, path: Path, companion: Path) -> None:
        """Leave out a folder of labels for the same reason as that of its images, if it has one."""
        if reason := self._reasons.get(_key(path)):
            self._reasons.setdefault(_key(companion), reason)

    def uncounted(self) -> str:
        """What is known to be left out, with no look at the files."""
        paths = [path for path, (_, expected) in self._reasons.items() if not expected]
        return abridged([os.path.relpath(path, self._root) for path in paths]) if paths else ""

    def left_out(self) -> tuple[LeftOut, ...]:
        used = set(map(_key, itertools.chain(*self._used)))
        tested = self._stems_in_test_lists()
        groups: dict[str, LeftOut] = {}
        for path, kind, explained in self._unused(self._root, used, None, set()):
            relative = path[len(self._root) :].lstrip("/")
            if explained:
                reason, expected = self._reasons[explained]
                relative = explained[len(self._root) :].lstrip("/") or relative
                relative += "/" * (explained not in (path, self._root))
            elif _stem(relative) in tested or "test" in map(split_of, relative.split("/")[:-1]):
                reason, expected = TEST_REASON, True
            else:
                reason, expected = _DEFAULT_REASONS[kind], False
            group = groups.setdefault(reason, LeftOut(reason, expected))
            group.counts[kind] += 1
            group.places[relative] = None
        return tuple(groups.values())

    def _unused(
        self, folder: str, used: set[str], explained: str | None, seen: set[str]
    ) -> Iterator[tuple[str, str, str | None]]:
        """Each file, its kind, and the nearest path at or above it that has a reason."""
        if folder in used or (real := os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        explained = folder if folder in self._reasons else explained
        try:
            entries = visible_entries(Path(folder))
        except DataError:
            yield folder, "unreadable folder", explained
            return
        if not entries:
            yield folder, "empty folder", explained
        for entry in entries:
            if entry.path in used:
                continue
            if entry.is_dir():
                yield from self._unused(entry.path, used, explained, seen)
            elif (kind := _kind(entry.name)) == "image" or not is_documentation(entry.name):
                yield entry.path, kind, entry.path if entry.path in self._reasons else explained

    def _stems_in_test_lists(self) -> set[str]:
        """Only the wording of a reason depends on this, so any kind of label file will do."""
        stems: set[str] = set()
        for path, (reason, _) in self._reasons.items():
            with suppress(OSError):
                if (
                    reason == TEST_REASON
                    and _kind(path) == "label file"
                    and Path(path).stat().st_size < _MOST_LIST_BYTES
                ):
                    text = Path(path).read_text("utf-8-sig", "replace")
                    stems.update(map(_stem, re.findall(r"""[^\s/\\,;"']+""", text)))
        return stems


def _stem(name: str) -> str:
    return PurePath(name).stem


def _kind(name: str) -> str:
    if is_image_name(name):
        return "image"
    return "label file" if name.lower().endswith(_LABEL_SUFFIXES) else "other file"


def _key(path: Path | str) -> str:
    """Links stay as they are, since resolving each costs a system call."""
    return os.path.abspath(path)  # noqa: PTH100
