"""The ResNets of the `transformers` library, as the shipped ones."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from unitrain.models.formats.renaming import State, rename
from unitrain.ops.spec import Array, Shape

_STAGES = range(1, 5)
# Each part of a name as we spell it, and as they do.
_PARTS = (
    ("^conv1.", "^embedder.embedder.convolution."),
    ("^bn1.", "^embedder.embedder.normalization."),
    *((f"^layer{n}.", f"^encoder.stages.{n - 1}.layers.") for n in _STAGES),
    *((f".conv{n}.", f".layer.{n - 1}.convolution.") for n in (1, 2, 3)),
    *((f".bn{n}.", f".layer.{n - 1}.normalization.") for n in (1, 2, 3)),
    (".downsample.0.", ".shortcut.convolution."),
    (".downsample.1.", ".shortcut.normalization."),
    ("^fc.", "^classifier.1."),
)
_SHIPPED = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


def has_their_names(state: Mapping[str, Array]) -> bool:
    return any(name.endswith("embedder.embedder.convolution.weight") for name in state)


def to_ours(state: Mapping[str, Array]) -> State:
    return rename(state, [(r"^resnet\.", ""), *(_rule(theirs, ours) for ours, theirs in _PARTS)])


def to_theirs(state: Mapping[str, Array]) -> State:
    counters = {
        name.replace("running_mean", "num_batches_tracked"): np.zeros((), np.int64)
        for name in state
        if name.endswith(".running_mean")
    }
    rules = [*(_rule(ours, theirs) for ours, theirs in _PARTS), (r"^(?!classifier)", "resnet.")]
    return rename({**state, **counters}, rules)


def _rule(old: str, new: str) -> tuple[str, str]:
    return old.replace(".", r"\."), new.removeprefix("^")


def unsupported(config: Mapping[str, Any]) -> list[str]:
    """List the settings in which the network differs from the shipped ones."""
    return [f"{k}={config[k]}" for k, value in _SHIPPED.items() if config.get(k, value) != value]


def config_of(state: Mapping[str, Array], input_shape: Shape) -> dict[str, Any]:
    is_bottleneck = "layer1.0.bn3.bias" in state
    last_norm = "bn3" if is_bottleneck else "bn2"
    return {
        "model_type": "resnet",
        "architectures": ["ResNetForImageClassification"],
        "num_channels": input_shape[0],
        "embedding_size": len(state["bn1.bias"]),
        "layer_type": "bottleneck" if is_bottleneck else "basic",
        "depths": [
            sum(bool(re.fullmatch(rf"layer{n}\.\d+\.bn1\.bias", name)) for name in state)
            for n in _STAGES
        ],
        "hidden_sizes": [len(state[f"layer{n}.0.{last_norm}.bias"]) for n in _STAGES],
        **_SHIPPED,
    }
