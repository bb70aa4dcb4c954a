"""The text classifiers and the causal language models of transformers."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from unitrain.errors import CheckpointError
from unitrain.models.formats.renaming import State
from unitrain.models.libraries import TextModel
from unitrain.models.text.calling import has_token_types
from unitrain_torch.hub import text_checks
from unitrain_torch.hub.checks import building, tensors_of
from unitrain_torch.hub.transformers_loading import (
    changed_shapes,
    file_names,
    from_tensors,
    known_config_class,
    quiet,
    require_loaded,
    without_kernels,
)


def load(config: Mapping[str, Any], state: State, count: int | None, source: str) -> TextModel:
    kind, tensors = _model_class(config, count is not None, source), tensors_of(state)
    is_own_class = kind.__name__ in (config.get("architectures") or [kind.__name__])
    stored = {**without_kernels(config), "architectures": [kind.__name__]}
    with building("transformers", source), quiet():
        settings = kind.config_class.from_dict(without_kernels(config))
        settings.use_cache, settings.return_dict = False, True
        if count is not None:
            if types := getattr(settings, "type_vocab_size", None):
                stored["type_vocab_size"] = types
            settings.num_labels = count
            stored["pad_token_id"] = with_padding_id(settings).pad_token_id
        model, report = from_tensors(kind, settings, dict(tensors))
        loaded = TextModel(model, stored, _unchanged(model, tensors))
        if count is None:
            require_loaded(report, (), True, is_own_class, source)
            text_checks.require_causal(model, source)
            loaded = loaded._replace(packs=text_checks.keeps_packed_samples_apart(model))
        else:
            loaded = _with_head(loaded, report, is_own_class, source)
            text_checks.require_right_padding(model, source)
    model.train()
    return loaded


def with_padding_id(settings: Any) -> Any:
    """A decoder classifies a batch only if it has one. By custom, the end token serves."""
    if getattr(settings, "pad_token_id", None) is None:
        end = getattr(settings, "eos_token_id", None)
        settings.pad_token_id = (end[0] if isinstance(end, list) else end) or 0
    return settings


def arguments(model: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a batch's tensors that the model takes, as it takes them."""
    inner = model.get_base_model() if hasattr(model, "peft_config") else model
    names = {"input_ids", "attention_mask", "position_ids"}
    if has_token_types(model.config.to_dict(), list(inspect.signature(inner.forward).parameters)):
        names.add("token_type_ids")
    given = {name: x.long() for name, x in tensors.items() if name in names}
    if "attention_mask" in given and (pad := getattr(model.config, "pad_token_id", 0)) is not None:
        given["input_ids"] = given["input_ids"].masked_fill(given["attention_mask"] == 0, pad)
    # With a cache, transformers does not look for packed samples.
    return {**given, "use_cache": False} if "position_ids" in given else given


def _model_class(config: Mapping[str, Any], classifies: bool, source: str) -> Any:
    settings = known_config_class(config, source)
    with quiet():
        classifiers = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        kinds = classifiers if classifies else transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        kind = kinds.get(settings, None)
    if kind is None or kind.main_input_name != "input_ids":
        what = "text classifier" if classifies else "causal language model"
        auto = "SequenceClassification" if classifies else "CausalLM"
        raise CheckpointError(
            f"transformers has no {what} for {source} (model_type={config['model_type']}).",
            f"Use a model that AutoModelFor{auto} opens.",
        )
    return kind


def _with_head(
    loaded: TextModel, report: Mapping[str, Any], is_own_class: bool, source: str
) -> TextModel:
    model, missing = loaded.model, set(report["missing_keys"])
    count, body = model.config.num_labels, f"{model.base_model_prefix}."
    class_layer = tuple(changed_shapes(model, num_labels=count + 1))
    has_head = not set(class_layer) <= missing
    head = tuple(
        name
        for name, _ in model.named_parameters()
        if not name.startswith(body) or (name.startswith(f"{body}pooler.") and name in missing)
    )
    require_loaded(report, class_layer if has_head else head, has_head, is_own_class, source)
    others = {name: shape for name, shape, _ in report["mismatched_keys"]}
    learnt = next((shape[0] for shape in others.values()), count) if has_head else 0
    unset = tuple(name for name in head if name in missing or name in others)
    return loaded._replace(unset=unset, head=head, class_layer=class_layer, learnt_classes=learnt)


def _unchanged(model: Any, tensors: Mapping[str, Any]) -> dict[str, str]:
    values, found = model.state_dict(), {}
    for saved, name in file_names(model).items():
        for spelling in (name, saved, saved.removeprefix(f"{model.base_model_prefix}.")):
            if spelling in tensors and torch.equal(tensors[spelling], values[name]):
                found[name] = spelling
                break
    return found
