"""Rotary position embeddings (Su et al. 2021), with Llama 3's scaling."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.errors import require
from unitrain.models.text.settings import require_valid
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor


@dataclass(frozen=True)
class Llama3Scaling:
    """Slows the low frequencies by `factor`, keeps the high ones, and blends those between."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int

    def __post_init__(self) -> None:
        require_valid(self)
        low, high = self.low_freq_factor, self.high_freq_factor
        require(self.factor > 0, "The rope's factor", self.factor, "above 0")
        require(high >= low, "high_freq_factor", high, f"at least low_freq_factor, {low}")

    def apply(self, frequencies: Array) -> Array:
        turns = frequencies * (self.original_max_position_embeddings / (2 * math.pi))
        kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
        return np.asarray(frequencies * (kept + (1 - kept) / self.factor), np.float32)


def rope_parameters(config: Mapping[str, Any]) -> dict[str, Any]:
    """Read either spelling of config.json, with the priorities that transformers gives them."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    require(isinstance(given, Mapping), "rope_parameters", repr(given), "a JSON object")
    defaults = {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10000.0),
        "partial_rotary_factor": config.get("partial_rotary_factor"),
    }
    return {**defaults, **given}


def frequencies(head_dim: int, theta: float, scaling: Llama3Scaling | None) -> Array:
    """In float32, whose rounding the models were trained with."""
    exponents = np.arange(0, head_dim, 2, dtype=np.float32) / np.float32(head_dim)
    plain = 1 / (theta ** exponents.astype(np.float64)).astype(np.float32)
    return plain if scaling is None else scaling.apply(plain)


def rotary_tables(positions: Tensor, frequencies: Array) -> tuple[Tensor, Tensor]:
    """Return cosines and sines for (..., length) positions, as (..., 1, length, head_dim).

    The first half of the sines is negated, which spares each layer a negation.
    """
    signed = np.concatenate([-frequencies, frequencies])
    angles = positions.astype("float32")[..., None, :, None] * signed
    return ops.cos(angles), ops.sin(angles)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = ops.split(x, x.shape[-1] // 2, axis=-1)
    return x * cos + ops.concat([second, first], axis=-1) * sin


def rotation_matrices(positions: Tensor, frequencies: Array) -> Tensor:
    """Return `rotate` as (tokens, head_dim, head_dim). For a few tokens, one matmul is faster."""
    cos, sin = (x.reshape(len(positions), 1, -1) for x in rotary_tables(positions, frequencies))
    identity = np.eye(2 * len(frequencies), dtype=np.float32)
    return cos * identity + sin * np.roll(identity, len(frequencies), axis=0)
