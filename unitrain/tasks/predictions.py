"""What goes into a prediction, and what comes out."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from unitrain.data import Batch
from unitrain.ops.spec import Array

TOP_K = 5
MIN_SCORE = 0.25
"""Where boxes are shown to people, this is the least score by default."""


class PredictInput(NamedTuple):
    """One sample that a task has read for prediction."""

    file: Path
    arrays: Mapping[str, Array]
    """One sample's, by the names in `Task.inputs`."""
    line: int | None = None
    context: Any = None
    """What else the task needs for its prediction, such as an image's original size."""
    continues: bool = False
    """Whether the next input is another part of the same sample, as an image's tiles are. Only
    the prediction for the last part is reported."""


class PredictOptions(NamedTuple):
    """The `top_k` and `min_score` that the caller of a prediction asks for."""

    top_k: int
    min_score: float


@dataclass(frozen=True)
class Score:
    """A class, by its index and its name, with the model's confidence from 0 to 1."""

    index: int
    label: str
    score: float


@dataclass(frozen=True)
class Box(Score):
    """A detected object: its class, its score and where it is."""

    xyxy: tuple[float, ...]
    """Left, top, right and bottom, in the pixels of the image as a viewer shows it."""


@dataclass(frozen=True)
class Prediction:
    """The result for one sample. The task decides which fields are filled."""

    file: Path
    top: tuple[Score, ...] = ()
    """The likeliest classes, best first."""
    error: str | None = None
    """Why there is no result."""
    boxes: tuple[Box, ...] | None = None
    """What a detector found, best first."""
    values: Mapping[str, Any] | None = None
    """Any other task's result, as plain data."""
    line: int | None = None
    """Which sample it is, in a file of several."""
    labels: tuple[Score, ...] | None = None
    """The classes that pass a multi-label classifier's threshold, best first."""
    mask: Array | None = field(default=None, compare=False)
    """The index of each pixel's class, from a segmentation model."""

    def to_json(self) -> dict[str, Any]:
        """Return the plain data that `unitrain predict` writes as one line."""
        source = {"file": str(self.file), **({"line": self.line} if self.line else {})}
        if self.error is not None:
            return {**source, "error": self.error}
        if self.values is not None:
            return {**source, **plain(self.values)}
        lists = (
            {"labels": self.labels, "top": self.top}
            if self.boxes is None
            else {"boxes": self.boxes}
        )
        return source | {name: list(map(asdict, x)) for name, x in lists.items() if x is not None}


class Predictions(NamedTuple):
    """A validation batch and the model's outputs for it, for the report."""

    step: int
    """Whose weights made them."""
    names: list[str]
    """Where a user finds each sample."""
    batch: Batch
    outputs: dict[str, Array]


def row_of(arrays: Mapping[str, Array], row: int | slice) -> dict[str, Array]:
    return {name: array[row] for name, array in arrays.items()}


def plain(value: Any) -> Any:
    """Return `value` with NumPy's numbers and arrays as Python's, which JSON can hold."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # Outputs can be large, and are mostly plain already.
        is_plain = set(map(type, value)) <= {float, int}
        return list(value if is_plain else map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value
