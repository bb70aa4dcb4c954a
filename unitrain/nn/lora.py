"""Low-rank adapters (Hu et al. 2021), with the names and the initial values that `peft` uses."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from unitrain import ops
from unitrain.errors import ConfigError, require
from unitrain.nn import init
from unitrain.nn.layers import Adaptable
from unitrain.nn.module import Module
from unitrain.nn.walk import walk
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Parameter

M = TypeVar("M", bound=Module)
DOWN, UP = "lora_A", "lora_B"
_LANGUAGE_HEAD = "lm_head"


class LoraDown(Module):
    def __init__(self, in_features: int, rank: int, dropout: float) -> None:
        self.weight = Parameter((rank, in_features), init.uniform(in_features**-0.5))
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(ops.dropout(x, self.dropout, self.training), self.weight)


class LoraUp(Module):
    def __init__(self, rank: int, out_features: int, alpha: float) -> None:
        self.weight = Parameter((out_features, rank), init.zeros)
        self.alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x * (self.alpha / x.shape[-1]), self.weight)


def add_lora(
    model: M,
    rank: int,
    alpha: float | None = None,
    targets: Sequence[str] = (),
    *,
    dropout: float = 0.0,
    train: Sequence[str] = (),
) -> M:
    """Freeze `model`, and add `alpha / rank * B @ A` to the weights of its linear layers.

    B starts as zeros, so the model computes what it did. `Module.init` draws A.

    Args:
        alpha: By default, twice the rank.
        targets: The layers to adapt, by the ends of their names, as `q_proj`, or by shell-style
            patterns. By default all, but for `lm_head`, tied layers and those of `train`.
        dropout: Applies to the adapters' inputs.
        train: Layers that stay trained in full, such as a new head. They are named like `targets`.
            Those in `model.head_layers`, which `load_text_model` sets, always do.
    """
    require(isinstance(rank, int) and rank >= 1, "The LoRA rank", rank, "1 or more")
    require(alpha is None or alpha > 0, "LoRA's alpha", alpha, "more than 0")
    require(0 <= dropout < 1, "LoRA's dropout", dropout, "from 0 to below 1")
    if adapted_layers(model):
        raise ConfigError("The model has adapters already.", "Call nn.merge_lora(model) first.")
    modules = model.named_modules()
    trained = [*_matching(modules, train), *vars(model).get("head_layers", ())]
    kept = {id(p) for n in trained for p in modules[n].parameters().values()}
    layers = _targets(model, targets, kept)
    for parameter in model.parameters().values():
        parameter.trainable = parameter.trainable and id(parameter) in kept
    for layer in layers:
        rows, columns = layer.weight.shape[:: -1 if layer.is_transposed else 1]
        down, up = LoraDown(columns, rank, dropout), LoraUp(rank, rows, alpha or 2.0 * rank)
        layer.__members__().update({DOWN: down.train(layer.training), UP: up})
        layer.has_lora = True
    return model


def merge_lora(model: M) -> M:
    """Add the adapters to their layers' weights, and remove them. The weights stay frozen."""
    for layer in adapted_layers(model).values():
        layer.weight.set(merged_weight(layer))
        del layer.__members__()[DOWN], layer.__members__()[UP]
        layer.has_lora = False
    return model


def adapted_layers(model: Module) -> dict[str, Adaptable]:
    modules = model.named_modules().items()
    return {name: m for name, m in modules if isinstance(m, Adaptable) and m.has_lora}


def matching_layers(model: Module, patterns: Sequence[str]) -> list[str]:
    return _matching(_linear_layers(model), patterns, "linear layer")


def merged_weight(layer: Adaptable) -> Array:
    down, up = layer.__members__()[DOWN], layer.__members__()[UP]
    arrays = (module.weight.numpy() for module in (layer, down, up))
    return with_low_rank(*arrays, alpha=up.alpha, is_transposed=layer.is_transposed)


def merged_state(model: Module) -> dict[str, Array]:
    """Return the state that `merge_lora` would leave, and leave the model as it is."""
    layers = adapted_layers(model)
    adapters = {f"{name}.{part}.weight".lstrip(".") for name in layers for part in (DOWN, UP)}
    state = {name: x.numpy() for name, x in model.variables().items() if name not in adapters}
    return state | {f"{n}.weight".lstrip("."): merged_weight(each) for n, each in layers.items()}


def with_low_rank(
    weight: Array, down: Array, up: Array, *, alpha: float, is_transposed: bool
) -> Array:
    change = (up * (alpha / len(down))) @ down
    merged: Array = weight.astype("float32") + (change.T if is_transposed else change)
    return merged


def _targets(model: Module, patterns: Sequence[str], kept: Collection[int]) -> list[Adaptable]:
    layers, tied = _linear_layers(model), _tied_weights(model)
    if patterns:
        names = matching_layers(model, patterns)
    else:
        left_out = {*tied, *kept}
        names = [n for n in layers if id(layers[n].weight) not in left_out and n != _LANGUAGE_HEAD]
    for name in names:
        if id(layers[name].weight) in tied:
            raise ConfigError(
                f"{name} shares its weight with another layer, so an adapter could not be merged.",
                "Leave it out of the targets.",
            )
    if not names:
        raise ConfigError(
            "The model has no linear layer for LoRA to adapt.",
            "Train it in full, or freeze a part of it.",
        )
    return [layers[name] for name in names]


def _linear_layers(model: Module) -> dict[str, Adaptable]:
    modules = model.named_modules().items()
    return {name: m for name, m in modules if isinstance(m, Adaptable) and m.is_linear}


def _tied_weights(model: Module) -> set[int]:
    owners: dict[int, set[int]] = {}
    for module in model.named_modules().values():
        for member in module.__members__().values():
            if isinstance(member, Parameter):
                owners.setdefault(id(member), set()).add(id(module))
    tied = {weight for weight, modules in owners.items() if len(modules) > 1}
    # An imported model holds a tied weight once, and lists its other names.
    for path, item in walk(model, "", set()):
        aliases = getattr(item, "aliases", None) if isinstance(item, Adaptable) else None
        for name in (aliases or {}).values():
            tied.add(id(model.variables()[f"{path}.{name}".lstrip(".")]))
    return tied


def _matching(names: Iterable[str], patterns: Sequence[str], noun: str = "layer") -> list[str]:
    names, found = list(names), set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"*.{pattern}")]
        if not matches:
            ends = dict.fromkeys(name.rpartition(".")[2] for name in names if name)
            raise ConfigError(
                f"LoRA is given {pattern!r}, which names no {noun}.",
                f"This model's names end in {', '.join(ends)}.",
            )
        found.update(matches)
    return [name for name in names if name in found]
