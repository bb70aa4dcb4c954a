"""Choosing the next token. It is done on the host, so that a seed means the same on any backend."""

import numpy as np

from unitrain.errors import ModelError
from unitrain.ops.spec import Array


def choose_token(logits: Array, temperature: float, top_p: float, rng: np.random.Generator) -> int:
    best = int(logits.argmax())
    # The position of a NaN counts as the largest.
    if not np.isfinite(logits[best]):
        raise ModelError(
            "The model's logits are not finite.", "Use weights from a run that did not diverge."
        )
    if temperature == 0:
        return best
    with np.errstate(over="ignore"):
        weights = np.exp((logits.astype(np.float64) - logits[best]) / temperature)
    tokens = np.arange(len(logits)) if top_p == 1 else _nucleus(weights / weights.sum(), top_p)
    # The Gumbel trick. Unlike a cumulative sum, it lets rounding change only a near tie.
    noise = rng.standard_exponential(len(logits))
    return int(tokens[(weights[tokens] / noise[tokens]).argmax()])


def _nucleus(probabilities: Array, top_p: float) -> Array:
    """Return the fewest tokens whose probabilities add up to `top_p` (Holtzman et al. 2020)."""
    # All that are rarer than this add up to less than the rest, so they need no sorting.
    candidates = np.flatnonzero(probabilities >= (1 - top_p) / (2 * len(probabilities)))
    ranked = candidates[np.argsort(-probabilities[candidates], kind="stable")]
    return ranked[: np.searchsorted(probabilities[ranked].cumsum(), top_p) + 1]
