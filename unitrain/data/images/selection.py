"""Choosing examples class by class: a validation split, or a small balanced subset."""

import numpy as np
from numpy.typing import NDArray

from unitrain.data.images.examples import Examples, Integers
from unitrain.utils.seeding import generator


def hold_out_fraction(examples: Examples, fraction: float, seed: int) -> NDArray[np.bool_]:
    """Mark a random part of each class. Unless all go, a class of two is on both sides."""
    order = generator(seed, "split").permutation(len(examples))
    sizes = np.bincount(examples.labels)
    quotas = sizes if fraction == 1 else np.rint(sizes * fraction).clip(1).clip(max=sizes - 1)
    return np.asarray(_place_in_class(examples.labels, order) < quotas[examples.labels])


def hold_out_every(examples: Examples, stride: int) -> NDArray[np.bool_]:
    """Mark the images whose number within their class, from 1, is a multiple of `stride`."""
    order = np.arange(len(examples), dtype=np.int64)
    return np.asarray((_place_in_class(examples.labels, order) + 1) % stride == 0)


def balanced_subset(examples: Examples, limit: int) -> Examples:
    """Take the first image of every class, then the second, and so on up to `limit`."""
    places = _place_in_class(examples.labels, np.arange(len(examples), dtype=np.int64))
    return examples.select(np.sort(np.argsort(places, kind="stable")[:limit]))


def _place_in_class(labels: Integers, order: Integers) -> Integers:
    """For each example, how many of its class come before it in `order`."""
    grouped = order[np.argsort(labels[order], kind="stable")]
    class_starts = np.searchsorted(labels[grouped], labels[grouped])
    places = np.empty_like(labels)
    places[grouped] = np.arange(len(labels)) - class_starts
    return places
