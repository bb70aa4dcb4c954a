"""The language model that `generate` runs."""

import dataclasses

from unitrain.cli import sources, text_models
from unitrain.config.loading import ResolvedConfig
from unitrain.data.text import Tokenizer
from unitrain.errors import ConfigError
from unitrain.models.adapting import adapt_for_inference
from unitrain.models.text.families import kind_of
from unitrain.models.text.pretrained import tokenizer_of
from unitrain.nn import Module


def language_model(resolved: ResolvedConfig) -> tuple[Module, Tokenizer, str]:
    """Return the model of `run` or of `model.pretrained`, its tokenizer, and where it is from."""
    config = resolved.config
    if config.run is not None:
        if config.model.pretrained:
            raise ConfigError("run= names one model, and model.pretrained= another.", "Give one.")
        sources.require_run_folder(config.run)
        trained = sources.settings_of(config.run).get("model", {})
        is_stated = "dtype" in resolved.stated.get("model", {})
        dtype = config.model.dtype if is_stated else trained.get("dtype", config.model.dtype)
        model = dataclasses.replace(
            config.model, name="auto", pretrained=str(config.run), dtype=dtype
        )
        config = dataclasses.replace(config, model=model)
    weights = sources.required_weights(config)
    if not text_models.has_text_model(weights) or kind_of(weights.config) != "causal":
        raise ConfigError(
            f"{weights.source} is no language model that predicts the next token.",
            "Use `unitrain predict` for a classifier.",
        )
    config = sources.with_model_of(config, weights)
    module = text_models.text_model(config, weights, ())
    adapt_for_inference(module, config.model, weights)
    tokenizer, template = tokenizer_of(weights), config.data.chat_template
    return (
        module.eval(),
        tokenizer.with_chat_template(template) if template else tokenizer,
        weights.source,
    )
