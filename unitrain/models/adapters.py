"""A model's LoRA adapters as plain data, which runs and peft's folders both hold."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np

from unitrain.models.formats.renaming import State
from unitrain.nn import Module
from unitrain.nn.lora import DOWN, UP, adapted_layers, with_low_rank
from unitrain.ops.spec import Array
from unitrain.utils.lazy_tensor import LazyTensor

BASE = "lora_base"
"""The key, in a model's metadata, of the folder or the hub id that its frozen weights are from."""
BASE_CHANGE = "lora_base_change"

_KEY = "lora"
_DOWN_WEIGHT, _UP_WEIGHT = f".{DOWN}.weight", f".{UP}.weight"


@dataclass(frozen=True, eq=False)
class Adapters:
    arrays: State = field(repr=False)
    """By the names `LAYER.lora_A.weight` and `LAYER.lora_B.weight`."""
    alpha: float
    dropout: float = 0.0
    transposed: tuple[str, ...] = ()
    """The layers whose weights are (in, out)."""
    trained: tuple[str, ...] = ()
    """The other parameters that were trained with them."""
    base: str | None = None
    base_change: Literal["rounded", "trained"] | None = None
    """How the frozen weights differ from the published ones: by bfloat16, or by training."""

    @property
    def layers(self) -> list[str]:
        return [n.removesuffix(_DOWN_WEIGHT) for n in self.arrays if n.endswith(_DOWN_WEIGHT)]

    @property
    def trained_layers(self) -> list[str]:
        return list(dict.fromkeys(name.rpartition(".")[0] for name in self.trained))

    @property
    def rank(self) -> int:
        return len(self.arrays[self.layers[0] + _DOWN_WEIGHT])

    def merged_into(self, state: Mapping[str, Array]) -> State:
        """Each merged weight is computed when it is read."""

        def merged(layer: str) -> Array:
            parts = (self.arrays[layer + ending] for ending in (_DOWN_WEIGHT, _UP_WEIGHT))
            arrays = map(np.asarray, (state[f"{layer}.weight"], *parts))
            return with_low_rank(*arrays, alpha=self.alpha, is_transposed=layer in self.transposed)

        def lazily(layer: str) -> Array:
            shape = state[f"{layer}.weight"].shape
            return cast(Array, LazyTensor(shape, "float32", functools.partial(merged, layer)))

        return {**state, **{f"{layer}.weight": lazily(layer) for layer in self.layers}}


def is_adapter(name: str) -> bool:
    return name.endswith((_DOWN_WEIGHT, _UP_WEIGHT))


def lora_metadata(model: Module) -> dict[str, Any]:
    """Return what `split_adapters` needs besides the model's state."""
    layers = adapted_layers(model)
    if not layers:
        return {}
    members = next(iter(layers.values())).__members__()
    settings = {
        "alpha": members[UP].alpha,
        "dropout": members[DOWN].dropout,
        "transposed": [name for name, layer in layers.items() if layer.is_transposed],
        "trained": [name for name in model.trainable_parameters() if not is_adapter(name)],
        "base": getattr(model, "metadata", {}).get(BASE),
        "base_change": getattr(model, "metadata", {}).get(BASE_CHANGE),
    }
    return {_KEY: settings}


def split_adapters(
    state: Mapping[str, Array], metadata: Mapping[str, Any]
) -> tuple[State, Adapters | None]:
    """Separate a checkpoint's arrays into the model's own and the adapters."""
    if _KEY not in metadata:
        return dict(state), None
    settings: dict[str, Any] = {
        key: tuple(x) if isinstance(x, list) else x for key, x in metadata[_KEY].items()
    }
    adapters = Adapters({name: x for name, x in state.items() if is_adapter(name)}, **settings)
    return {name: x for name, x in state.items() if name not in adapters.arrays}, adapters
