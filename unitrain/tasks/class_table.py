"""The metric `by_class`: figures under the name of each class, which `eval` and the report show."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

BY_CLASS = "by_class"
MOST_ROWS = 100


def by_class(classes: Sequence[str], **columns: ArrayLike) -> dict[str, dict[str, float | None]]:
    """Each column has a number for each class. NaN becomes None. The last column ranks them."""
    repeated = {name for name, count in Counter(classes).items() if count > 1}
    names = (f"{name} ({n})" if name in repeated else name for n, name in enumerate(classes))
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return {
        name: {key: None if math.isnan(x) else x for key, x in zip(columns, row, strict=True)}
        for name, row in zip(names, rows, strict=True)
    }


def precision_recall_f1(
    right: NDArray[Any], predicted: NDArray[Any], true: NDArray[Any]
) -> dict[str, NDArray[np.float64]]:
    """From counts for each class. A figure with nothing to divide by is NaN."""
    with np.errstate(invalid="ignore"):
        f1 = 2 * right / (predicted + true)
        return {"precision": right / predicted, "recall": right / true, "f1": f1}


def macro_mean(values: NDArray[np.float64]) -> float:
    """As in scikit-learn, a class that is neither a label nor a prediction does not count."""
    counted = values[~np.isnan(values)]
    return float(counted.mean()) if len(counted) else 0.0


class ClassTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    """The name comes last, where the double width of Chinese cannot bend a terminal's columns."""
    note: str

    def render(self) -> str:
        lines = [self.header, *self.rows]
        cells = ["".join(f"{cell:>11}" for cell in line[:-1]) + f"  {line[-1]}" for line in lines]
        return "\n".join([*cells, self.note]).rstrip()


def class_table(metrics: Mapping[str, Any]) -> ClassTable | None:
    figures = metrics.get(BY_CLASS)
    if not figures or not isinstance(figures, Mapping):
        return None
    names, note = list(figures), ""
    columns = list(figures[names[0]])
    if len(names) > MOST_ROWS:
        ranks = {name: figures[name][columns[-1]] for name in names}
        note = f"Of {len(names):,} classes, these {MOST_ROWS} have the lowest {columns[-1]}."
        names = sorted(names, key=lambda name: (ranks[name] is None, ranks[name]))[:MOST_ROWS]
    rows = [[*map(_cell, figures[name].values()), name] for name in names]
    return ClassTable([*columns, "class"], rows, note)


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
