"""What `check-data` prints."""

from dataclasses import dataclass, field
from pathlib import Path

from unitrain.data.inventory import Inventory
from unitrain.errors import DataError


@dataclass
class DataReport:
    """What `check_data` found: the problems, and the number of samples of each class."""

    problems: list[DataError] = field(default_factory=list)
    counts: list[tuple[str, int, int]] = field(default_factory=list)
    """Each class's name, and its number of readable training and validation `unit`."""
    unit: str = "images"
    picture: Path | None = None
    """Where the augmented batch was drawn, if any training image could be read."""
    inventory: Inventory = field(default_factory=Inventory, kw_only=True)
    logged_warnings: int = field(default=0, kw_only=True)
    """Those that were printed as the data was read."""

    def render(self) -> str:
        """Return the report as the text that `unitrain check-data` prints."""
        sections = [
            self.inventory.render(),
            self._count_table() if self.counts else "",
            f"An augmented training batch is drawn in {self.picture}." if self.picture else "",
            *self._problems_by_remedy(),
            self._verdict(),
        ]
        return "\n\n".join(filter(None, sections))

    def _verdict(self) -> str:
        unexpected = sum(not each.expected for each in self.inventory.left_out)
        warnings = unexpected + len(self.inventory.notes) + self.logged_warnings
        counts = {"warning": warnings, "problem": len(self.problems)}
        found = [f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count]
        return f"{' and '.join(found) or 'No problems'} found."

    def _count_table(self) -> str:
        _, train, val = zip(*self.counts, strict=True)
        rows = [
            ("label", "class", "train", "val"),
            *((label, *row) for label, row in enumerate(self.counts)),
            ("", "total" if self.unit == "images" else f"total {self.unit}", sum(train), sum(val)),
        ]
        if self.unit == "pixels":
            shares = (
                (label, name, f"{a / max(sum(train), 1):.2%}", f"{b / max(sum(val), 1):.2%}")
                for label, (name, a, b) in enumerate(self.counts)
            )
            rows[1:-1] = shares
        # The name goes last, where the double width of Chinese cannot bend the columns.
        return "\n".join(f"{label:>5} {a:>9} {b:>9}  {name}" for label, name, a, b in rows)

    def _problems_by_remedy(self) -> list[str]:
        causes: dict[str, list[str]] = {}
        for problem in self.problems:
            causes.setdefault(problem.remedy, []).append(problem.cause)
        return ["\n".join([*group, f"  {remedy}"]) for remedy, group in causes.items()]
