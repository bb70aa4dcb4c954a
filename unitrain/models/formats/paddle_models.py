"""The ResNets of `paddle.vision` and of PaddleClas."""

import re
from collections.abc import Mapping

import numpy as np

from unitrain.models.formats.renaming import State, rename
from unitrain.models.vision.resnet import FIRST_PROJECTION
from unitrain.ops.spec import Array

_NORM_EPS = 1e-5

PADDLE_NORM = ((r"\._mean$", ".running_mean"), (r"\._variance$", ".running_var"))
_TO_PADDLE = ((r"\.running_mean$", "._mean"), (r"\.running_var$", "._variance"))
# PaddleClas wraps each convolution together with its norm, and counts from 0.
_OUR_LAYERS_AND_PADDLECLAS = (
    *((f".conv{n + 1}.", f".conv{n}.conv.") for n in range(3)),
    *((f".bn{n + 1}.", f".conv{n}.bn.") for n in range(3)),
    (".downsample.0.", ".short.conv."),
    (".downsample.1.", ".short.bn."),
)


def from_paddle(state: Mapping[str, Array]) -> State:
    """Tell the two libraries apart by their names."""
    state = _transpose_head(rename(state, PADDLE_NORM))
    if "stem.0.conv.weight" not in state:
        return state
    rules = [(r"^stem\.0\.conv\.", "conv1."), (r"^stem\.0\.bn\.", "bn1.")]
    rules += [(re.escape(theirs), ours) for ours, theirs in _OUR_LAYERS_AND_PADDLECLAS]
    # The blocks are in one row, where a projection marks the start of a stage.
    stage = position = 0
    for number, _ in enumerate(_blocks(state, r"blocks\.\d+")):
        starts_stage = number == 0 or f"blocks.{number}.short.conv.weight" in state
        stage, position = (stage + 1, 0) if starts_stage else (stage, position + 1)
        rules.append((rf"^blocks\.{number}\.", f"layer{stage}.{position}."))
    return rename(state, rules)


def to_paddle_vision(state: Mapping[str, Array]) -> State:
    return _transpose_head(rename(state, _TO_PADDLE))


def to_paddleclas(state: Mapping[str, Array]) -> State:
    if FIRST_PROJECTION not in state:
        state = {**state, **_identity_projection(len(state["conv1.weight"]))}
    rules = [(r"^conv1\.", "stem.0.conv."), (r"^bn1\.", "stem.0.bn.")]
    rules += [(re.escape(ours), theirs) for ours, theirs in _OUR_LAYERS_AND_PADDLECLAS]
    for number, block in enumerate(_blocks(state, r"layer\d+\.\d+")):
        rules.append((rf"^{re.escape(block)}\.", f"blocks.{number}."))
    return to_paddle_vision(rename(state, rules))


def _blocks(state: Mapping[str, Array], pattern: str) -> list[str]:
    found = {match[0] for name in state if (match := re.match(pattern, name))}
    return sorted(found, key=lambda block: [int(n) for n in re.findall(r"\d+", block)])


def _identity_projection(channels: int) -> State:
    """PaddleClas projects the first shortcut even where the shape stays, so it gets a no-op."""
    zeros, ones = np.zeros(channels, np.float32), np.ones(channels, np.float32)
    return {
        FIRST_PROJECTION: np.diag(ones)[..., None, None],
        "layer1.0.downsample.1.weight": ones,
        "layer1.0.downsample.1.bias": zeros,
        "layer1.0.downsample.1.running_mean": zeros,
        "layer1.0.downsample.1.running_var": ones - _NORM_EPS,
    }


def _transpose_head(state: State) -> State:
    """Paddle's linear weights are (in, out)."""
    return {name: array.T if name == "fc.weight" else array for name, array in state.items()}
