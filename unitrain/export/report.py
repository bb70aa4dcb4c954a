"""What an export found out about its file."""

from dataclasses import dataclass
from pathlib import Path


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

    def render(self) -> str:
        sizes = " and ".join(map(str, dict.fromkeys(self.batch_sizes)))
        subject = "its float32 form" if self.tradeoff else "it"
        check = (
            f"Loaded in a fresh process and run on {self.checked_on} in batches of {sizes}, "
            f"{subject} is within {self.difference:.1e} of the checkpoint's output."
        )
        return f"{check}\n{self.tradeoff.render()}" if self.tradeoff else check
