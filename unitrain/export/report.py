"""What an export found out about its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unitrain.ops.free_sizes import Length


@dataclass(frozen=True)
class Measures:
    size: int
    """In bytes."""
    score: float
    """The task's score on the validation data; for classification, top-1 accuracy."""
    latency: float
    """The median seconds for one image, or for one batch if its size is fixed."""


@dataclass(frozen=True)
class Tradeoff:
    """What quantising gains and costs."""

    float32: Measures
    int8: Measures
    count: int
    """The number of validation samples."""

    @property
    def drop(self) -> float:
        # Rounded, so that a drop of exactly export.max_drop is not refused for its last bit.
        return round(self.float32.score - self.int8.score, 9)

    def render(self) -> str:
        before, after = self.float32, self.int8
        rows = [
            ("", "size", f"accuracy on {self.count}", "latency"),
            *(
                (name, f"{m.size / 1e6:.2f} MB", f"{m.score:.2%}", f"{m.latency * 1e3:.2f} ms")
                for name, m in (("float32", before), ("int8", after))
            ),
            (
                "change",
                f"x{after.size / before.size:.2f}",
                f"{0 - self.drop * 100:+.2f} points",
                f"x{after.latency / before.latency:.2f}",
            ),
        ]
        return "\n".join("{:<8}{:>12}{:>20}{:>12}".format(*row) for row in rows)


@dataclass(frozen=True)
class ExportReport:
    path: Path
    difference: float
    """The float32 model's largest difference from the checkpoint, relative to the output."""
    checked_on: str
    batch_sizes: tuple[int, ...]
    tradeoff: Tradeoff | None = None
    free_lengths: Mapping[str, Length] = field(default_factory=dict)
    checked_lengths: Sequence[Mapping[str, int]] = ()
    """The value of each length in each batch of the check."""
    unchecked: str = ""
    """Why the model could not be run here, if it was not. `difference` is then NaN."""
    has_ending: bool = False
    """Whether it ends in final results. `difference` is then that of the model without them."""

    def render(self) -> str:
        if self.unchecked:
            return f"It was NOT run or checked: {self.unchecked}"
        sizes = " and ".join(map(str, dict.fromkeys(self.batch_sizes)))
        subject = "its float32 form" if self.tradeoff else "it"
        check = (
            f"Loaded in a fresh process and run on {self.checked_on} in batches of {sizes}, "
            f"{subject} is within {self.difference:.1e} of the checkpoint's output."
        )
        check += " That is before NMS, whose results agree too." * self.has_ending
        lengths = (self._about(name, length) for name, length in self.free_lengths.items())
        return "\n".join([check, *lengths, *([self.tradeoff.render()] if self.tradeoff else [])])

    def _about(self, name: str, length: Length) -> str:
        checked = sorted({batch[name] for batch in self.checked_lengths})
        new = ", ".join(str(size) for size in checked if size not in length.seen)
        return (
            f"It takes {length.in_words()} on {length.places()}. "
            f"It was checked at {', '.join(map(str, checked))}; "
            + (f"training never saw {new}." if new else "no other length has a result to compare.")
        )
