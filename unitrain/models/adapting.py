"""`model.lora` and `model.dtype`, which apply to a model once it is built and loaded."""

import dataclasses
import logging

from unitrain import nn
from unitrain.errors import CheckpointError, ConfigError
from unitrain.models.adapters import BASE, BASE_CHANGE, Adapters
from unitrain.models.catalog import MODELS
from unitrain.models.config import LoraConfig, ModelConfig
from unitrain.models.imported import info_of
from unitrain.models.weights import Weights
from unitrain.nn.loading import load_variables
from unitrain.nn.lora import adapted_layers, matching_layers
from unitrain.utils.lazy_tensor import BFLOAT16

log = logging.getLogger(__name__)


def adapt_for_training(model: nn.Module, config: ModelConfig, weights: Weights | None) -> None:
    """Adapters that come with the weights are trained further, unless they are to be merged."""
    lora, loaded = config.lora, weights.adapters if weights else None
    head, base = head_layers(model, config), weights.address if weights else None
    if weights and loaded and lora.merge:
        trainable = model.trainable_parameters()
        nn.merge_lora(_with_adapters(model, weights, loaded, []))
        for parameter in trainable.values():
            parameter.trainable = True
        log.info("Merged the adapters of %d layers into the weights.", len(loaded.layers))
        loaded = base = None
    elif lora.merge:
        raise ConfigError(
            "model.lora.merge is set, but model.pretrained brings no adapters.",
            "Leave it out. Exports merge the adapters of a run by themselves.",
        )
    if weights and loaded:
        log.info("The adapters are trained further. model.lora.merge=true would merge them.")
        dropout = lora.dropout or loaded.dropout
        _with_adapters(model, weights, dataclasses.replace(loaded, dropout=dropout), head)
        _require_same_settings(lora, loaded, model)
        base = loaded.base
    elif lora.rank:
        nn.add_lora(model, lora.rank, lora.alpha, lora.targets, dropout=lora.dropout, train=head)
    elif dataclasses.replace(lora, adapters=None, merge=False) != LoraConfig():
        raise ConfigError("model.lora has settings, but no rank.", "Add model.lora.rank=8.")
    if layers := adapted_layers(model):
        _log_sizes(model, len(layers))
        if weights and hasattr(model, "metadata"):
            model.metadata |= {BASE: base, BASE_CHANGE: _base_change(config, weights)}
    if config.dtype != "float32":
        if len(model.trainable_parameters()) == len(model.parameters()):
            raise ConfigError(
                f"model.dtype={config.dtype} is the type of frozen weights, and none is frozen.",
                "Add model.lora.rank= or model.freeze=. To compute in it, use train.amp.",
            )
        nn.cast_frozen(model, config.dtype)


def adapt_for_inference(
    model: nn.Module, config: ModelConfig, weights: Weights, keep_adapters: bool = False
) -> None:
    """Adapters are merged, since that is faster, unless bfloat16 would round them away."""
    if dataclasses.replace(config.lora, adapters=None, merge=False) != LoraConfig():
        raise ConfigError(
            "The settings of model.lora make new adapters, which only training does.",
            "Leave them out. run= and model.lora.adapters= bring trained ones.",
        )
    if weights.adapters:
        _with_adapters(model, weights, weights.adapters, [])
        base = {BASE: weights.adapters.base, BASE_CHANGE: _base_change(config, weights)}
        getattr(model, "metadata", {}).update(base)
        if config.dtype == "float32" and not keep_adapters:
            nn.merge_lora(model)
    if config.dtype != "float32":
        for name, parameter in model.parameters().items():
            parameter.trainable = parameter.trainable and name in _names_of(weights.adapters)
        nn.cast_frozen(model, config.dtype)


def _base_change(config: ModelConfig, weights: Weights) -> str | None:
    if config.lora.merge if weights.adapters else weights.task:
        return "trained"
    if weights.adapters and weights.adapters.base_change:
        return weights.adapters.base_change
    is_rounded = config.dtype != "float32" and any(
        x.dtype != BFLOAT16 for x in weights.state.values()
    )
    return "rounded" if is_rounded else None


def _log_sizes(model: nn.Module, layers: int) -> None:
    trained, total = (
        sum(parameter.size for parameter in parameters.values())
        for parameters in (model.trainable_parameters(), model.parameters())
    )
    log.info(f"LoRA on {layers} layers: {trained:,} of {total:,} parameters are trained.")


def _names_of(adapters: Adapters | None) -> set[str]:
    return {*adapters.arrays, *adapters.trained} if adapters else set()


def _with_adapters(
    model: nn.Module, weights: Weights, adapters: Adapters, head: list[str]
) -> nn.Module:
    # A language model's adapters may go on to train a classifier, which has other layers on top.
    trained = [name for name in adapters.trained_layers if name in model.named_modules()]
    try:
        settings = adapters.rank, adapters.alpha, adapters.layers
        nn.add_lora(model, *settings, dropout=adapters.dropout, train=[*trained, *head])
        variables = model.variables()
        load_variables({name: variables[name] for name in adapters.arrays}, adapters.arrays)
    except (CheckpointError, ConfigError) as error:
        raise CheckpointError(
            f"The adapters do not fit {weights.source}. {error.cause}",
            "Load them onto the model that they were trained on.",
        ) from error
    return model


def _require_same_settings(lora: LoraConfig, loaded: Adapters, model: nn.Module) -> None:
    for key in ("rank", "alpha"):
        if (asked := getattr(lora, key)) not in (None, getattr(loaded, key)):
            raise _other_setting(key, asked, getattr(loaded, key))
    if lora.targets and matching_layers(model, lora.targets) != list(adapted_layers(model)):
        ends = dict.fromkeys(name.rpartition(".")[2] for name in loaded.layers)
        raise _other_setting("targets", list(lora.targets), list(ends))


def _other_setting(key: str, asked: object, found: object) -> ConfigError:
    return ConfigError(
        f"model.lora.{key} is {asked}, but the adapters that are loaded have {found}.",
        "Leave it out to train them further, or add model.lora.merge=true to start new ones.",
    )


def head_layers(model: nn.Module, config: ModelConfig) -> list[str]:
    layers = [name.rpartition(".")[0] for name in info_of(model).head]
    architecture = MODELS.get(config.name)
    if architecture and architecture.head in model.named_modules():
        layers.append(architecture.head)
    return list(dict.fromkeys(layers))
