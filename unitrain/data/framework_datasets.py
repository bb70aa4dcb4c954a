"""Datasets and samples that were written for a framework's own loader."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unitrain.backend import providers
from unitrain.data.dataset import Augmentable, Dataset, Mixable, Sample
from unitrain.errors import DataError


def to_array(value: Any) -> NDArray[Any]:
    """Take a tensor as it is, and a PIL image as (channels, height, width) from 0 to 1."""
    if not isinstance(value, Image.Image):
        return np.asarray(value)
    if value.mode not in ("L", "RGB"):
        raise DataError(
            f"A sample is a PIL image of mode {value.mode}.",
            'Convert it with .convert("RGB") or .convert("L"), or return an array.',
        )
    pixels: NDArray[Any] = np.atleast_3d(np.asarray(value, np.float32) / 255)
    return pixels.transpose(2, 0, 1)


def repeatable(dataset: Dataset) -> Dataset:
    """Make the random transforms inside a dataset's `__getitem__` follow the run's seed."""
    drawless = isinstance(dataset, Sequence | np.ndarray)
    return dataset if drawless or isinstance(dataset, Augmentable | Mixable) else _Seeded(dataset)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators that the frameworks' transforms draw from, and restore them."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        for provider in providers().values():
            if provider.seeded and sys.modules.get(provider.framework):
                stack.enter_context(provider.seeded(seed))
        yield


@dataclass(frozen=True)
class _Seeded:
    dataset: Dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        return self._sample(index, index)

    def augmented(self, index: int, stream: np.random.Generator) -> Sample:
        return self._sample(index, int(stream.integers(2**32)))

    def _sample(self, index: int, seed: int) -> Sample:
        with seeded_globals(seed):
            return self.dataset[index]
