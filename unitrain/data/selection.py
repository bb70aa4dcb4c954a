"""Choosing samples class by class: a validation split, or a small balanced subset."""

import numpy as np
from numpy.typing import NDArray

from unitrain.utils.seeding import generator

Integers = NDArray[np.int64]


def hold_out_fraction(labels: Integers, fraction: float, seed: int) -> NDArray[np.bool_]:
    """Mark a random part of each class. Unless all go, a class of two is on both sides."""
    order = generator(seed, "split").permutation(len(labels))
    sizes = np.bincount(labels)
    quotas = sizes if fraction == 1 else np.rint(sizes * fraction).clip(1).clip(max=sizes - 1)
    return np.asarray(_place_in_class(labels, order) < quotas[labels])


def hold_out_every(labels: Integers, stride: int) -> NDArray[np.bool_]:
    """Mark the samples whose number within their class, from 1, is a multiple of `stride`."""
    order = np.arange(len(labels), dtype=np.int64)
    return np.asarray((_place_in_class(labels, order) + 1) % stride == 0)


def balanced_subset(labels: Integers, limit: int) -> Integers:
    """Take the first sample of every class, then the second, and so on up to `limit`."""
    places = _place_in_class(labels, np.arange(len(labels), dtype=np.int64))
    return np.sort(np.argsort(places, kind="stable")[:limit])


def _place_in_class(labels: Integers, order: Integers) -> Integers:
    """For each sample, how many of its class come before it in `order`."""
    grouped = order[np.argsort(labels[order], kind="stable")]
    class_starts = np.searchsorted(labels[grouped], labels[grouped])
    places = np.empty_like(labels)
    places[grouped] = np.arange(len(labels)) - class_starts
    return places
