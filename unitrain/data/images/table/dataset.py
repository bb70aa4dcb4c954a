"""Images with several labels, as datasets of `{"image": float32 CHW, "labels": 0 or 1}`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, cast

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unitrain.data.dataset import Sample
from unitrain.data.images.examples import Examples, FileImages, Integers
from unitrain.data.images.image_dataset import AugmentedImageDataset
from unitrain.data.images.mixing import mix
from unitrain.data.images.table.rows import Row


class TableImages(FileImages):
    """The files that a table names, and where it does."""

    def __init__(self, folder: Path, rows: Sequence[Row]) -> None:
        super().__init__(folder, (os.fsencode(row.image) for row in rows))
        self._places = [row.place for row in rows]

    def label_source(self, row: int) -> str:
        return self._places[row]


class MultiLabelImages(TableImages):
    """An example's label is the number of its combination of classes."""

    def __init__(self, folder: Path, rows: Sequence[Row], combinations: NDArray[np.bool_]) -> None:
        super().__init__(folder, rows)
        self.combinations = combinations

    def content(self, rows: Integers) -> Iterable[bytes]:
        yield self.combinations.tobytes()
        yield from super().content(rows)


def label_matrix(examples: Examples) -> NDArray[np.bool_]:
    return cast(MultiLabelImages, examples.images).combinations[examples.labels]


@dataclass(frozen=True)
class MultiLabelDataset(AugmentedImageDataset):
    multi_label: ClassVar[bool] = True

    def __getitem__(self, index: int) -> Sample:
        return self._with_labels(super().__getitem__(index))

    def augmented(
        self, index: int, random: Generator, out: NDArray[np.float32] | None = None
    ) -> Sample:
        return self._with_labels(super().augmented(index, random, out))

    @property
    def labels(self) -> NDArray[np.bool_]:
        return label_matrix(self.examples)

    def _with_labels(self, sample: Sample) -> Sample:
        labels = cast(MultiLabelImages, self.examples.images).combinations[sample["label"]]
        return {"image": sample["image"], "labels": labels.astype(np.float32)}


@dataclass(frozen=True)
class MixedMultiLabelDataset(MultiLabelDataset):
    def mixed(self, sample: Sample, partner: Sample, random: Generator) -> Sample:
        image, share = mix(sample["image"], partner["image"], self.config, random)
        labels = (1 - share) * sample["labels"] + share * partner["labels"]
        return {"image": image, "labels": labels.astype(np.float32)}
