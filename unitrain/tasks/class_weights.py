"""`train.class_weights`: a factor for each class in the loss."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from unitrain.data.listing import abridged
from unitrain.errors import ConfigError, require

log = logging.getLogger(__name__)

ClassWeights = Sequence[float] | Mapping[Any, float] | Literal["balanced"] | None
_SHOWN = 8


def balanced_weights(counts: ArrayLike | Mapping[int, int]) -> tuple[float, ...]:
    """Give each class the same total weight, as scikit-learn does. A class of count 0 gets 1."""
    if isinstance(counts, Mapping):
        counts = [counts.get(label, 0) for label in range(max(counts) + 1)]
    sizes = np.asarray(counts, np.float64)
    mean = sizes.sum() / max(np.count_nonzero(sizes), 1)
    return tuple(np.divide(mean, sizes, out=np.ones_like(sizes), where=sizes > 0).tolist())


def resolve_class_weights(
    setting: ClassWeights,
    classes: Sequence[str],
    counts: Callable[[], ArrayLike | None],
    balance: Callable[[ArrayLike], tuple[float, ...]] = balanced_weights,
) -> tuple[float, ...] | None:
    """`counts` gives the size of each class in the training data, or None if that is not known."""
    if not isinstance(setting, str):
        return checked_class_weights(setting, classes)
    if (sizes := counts()) is None:
        raise ConfigError(
            "train.class_weights=balanced needs the labels of the training data.",
            "List the weights, or give the dataset an attribute `labels`.",
        )
    weights = balance(sizes)
    named = [f"{name} {weight:.3g}" for name, weight in zip(classes, weights, strict=False)]
    log.info("The class weights are %s.", abridged(named, _SHOWN) if named else weights[:_SHOWN])
    return weights


def checked_class_weights(
    weights: ClassWeights, classes: Sequence[str]
) -> tuple[float, ...] | None:
    if weights is None:
        return None
    if isinstance(weights, str):
        raise ConfigError(
            f"class_weights is {weights!r}, but a task does not see the training data.",
            "Give it class_weights=tasks.balanced_weights(numpy.bincount(labels)).",
        )
    if isinstance(weights, Mapping):
        weights = _listed(weights, classes)
    factors = tuple(np.asarray(weights, np.float64).ravel().tolist())
    is_valid = any(factors) and all(0 <= factor < math.inf for factor in factors)
    require(is_valid, "train.class_weights", list(factors), "numbers from 0 on, and not all 0")
    if classes and len(factors) != len(classes):
        raise ConfigError(
            f"train.class_weights has {len(factors)} weight(s) for {len(classes)} classes.",
            f"Give one for each, in this order: {', '.join(classes[:_SHOWN])}"
            f"{', ...' * (len(classes) > _SHOWN)}. Or set it to balanced.",
        )
    return factors


def _listed(weights: Mapping[Any, float], classes: Sequence[str]) -> list[float]:
    """Keys are names or indices, as in scikit-learn. A class that is left out gets 1."""
    indices = range(len(classes) or len(weights))
    for key in weights:
        require(key in classes or key in indices, "A key of class_weights", repr(key), "a class")
    return [weights.get(classes[n] if classes else n, weights.get(n, 1.0)) for n in indices]
