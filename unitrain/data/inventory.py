"""Where each split comes from, and what lies under `data.root` and is in neither."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from unitrain.data.listing import abridged

logger = logging.getLogger(__name__)


@dataclass
class LeftOut:
    """All that is not read for one reason."""

    reason: str
    expected: bool = False
    """Whether that is no sign of a mistake, as with a test split."""
    counts: Counter[str] = field(default_factory=Counter)
    """By kind: image, label file, other file and empty folder."""
    places: dict[str, None] = field(default_factory=dict)
    """The files and folders, relative to the root."""

    def __str__(self) -> str:
        counts = (f"{count} {kind}{'s' * (count != 1)}" for kind, count in self.counts.items())
        return f"Left out {' and '.join(counts)} ({abridged(list(self.places), 3)}): {self.reason}."


@dataclass(frozen=True)
class Inventory:
    sources: Mapping[str, str] = field(default_factory=dict)
    """Of train and val."""
    left_out: tuple[LeftOut, ...] = ()
    notes: tuple[str, ...] = ()
    """Doubts about the reading, which stop no run."""

    def log(self) -> None:
        for each in self.left_out:
            logger.log(logging.INFO if each.expected else logging.WARNING, "%s", each)
        for note in self.notes:
            logger.warning("%s", note)

    def render(self) -> str:
        lines = [f"{name}: {source}" for name, source in self.sources.items()]
        lines += [f"{'' if each.expected else 'warning: '}{each}" for each in self.left_out]
        return "\n".join([*lines, *(f"warning: {note}" for note in self.notes)])
