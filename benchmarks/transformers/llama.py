"""What the hand-written decoders share: SmolLM2's weights and its rotary tables."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

Array = NDArray[np.float32]


def read_config(folder: Path) -> SimpleNamespace:
    return SimpleNamespace(**json.loads((folder / "config.json").read_text()))


def read_weights(folder: Path) -> dict[str, Array]:
    weights = load_file(folder / "model.safetensors")
    return {name.removeprefix("model."): array for name, array in weights.items()}


def tables(config: SimpleNamespace, length: int) -> tuple[Array, Array, Array]:
    """Return the rotary cosines and sines, and the causal mask as a term of the scores."""
    exponents = np.linspace(0, 1, config.head_dim // 2, endpoint=False)
    frequencies = float(config.rope_parameters["rope_theta"]) ** -exponents
    angles = np.tile(np.outer(np.arange(length), frequencies), 2)
    mask = np.triu(np.full((length, length), -1e9, np.float32), 1)
    return np.cos(angles, dtype=np.float32), np.sin(angles, dtype=np.float32), mask
