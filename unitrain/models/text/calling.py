"""Calling a text model in one way, whether it is shipped or imported."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.errors import ConfigError
from unitrain.interop import ImportedModule
from unitrain.models.imported import info_of
from unitrain.nn import Module
from unitrain.ops.tensors import Tensor

PACKS = "keeps_packed_samples_apart"
"""The key, in an imported decoder's metadata, of what the import has found out about packing."""

_CLASSIFIER_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def classifier_logits(model: Module, inputs: Mapping[str, Tensor]) -> Tensor:
    """Return (batch, classes). `token_type_ids` may be absent, and other keys are ignored."""
    given = {name: inputs[name] for name in _CLASSIFIER_INPUTS if inputs.get(name) is not None}
    if isinstance(model, ImportedModule):
        ids, mask = given["input_ids"], given["attention_mask"]
        if _has_token_types(model):
            given.setdefault("token_type_ids", mask * 0)
        else:
            given.pop("token_type_ids", None)
        # A decoder finds a row's last token by its own padding id, and not by the mask.
        if (pad := (info_of(model).config or {}).get("pad_token_id")) is not None:
            given["input_ids"] = ops.where(mask != 0, ids, pad)
    return _logits(model(**given))


def causal_logits(model: Module, input_ids: Tensor, position_ids: Tensor | None = None) -> Tensor:
    """Return (batch, length, vocabulary). Positions that start again at 0 mark packed samples."""
    if position_ids is None:
        return _logits(model(input_ids=input_ids))
    if not can_pack(model):
        raise ConfigError(
            f"The imported {model_type(model)} would attend across packed samples.",
            "Turn packing off for this model.",
        )
    return _logits(model(input_ids=input_ids, position_ids=position_ids))


def can_pack(model: Module) -> bool:
    return not isinstance(model, ImportedModule) or bool(model.metadata.get(PACKS))


def model_type(model: Module) -> str:
    return str((info_of(model).config or {}).get("model_type", type(model).__name__))


def capture_calls(model: ImportedModule) -> None:
    """Capture every call that these functions make, so that a saved import needs no PyTorch."""
    ids = np.arange(3, 3 + 2 * 7, dtype=np.int32).reshape(2, 7)
    if info_of(model).num_classes:
        types = {"token_type_ids": np.zeros_like(ids)} if _has_token_types(model) else {}
        model.capture(input_ids=ids, attention_mask=np.ones_like(ids), **types)
        return
    model.capture(input_ids=ids)
    if can_pack(model):
        model.capture(input_ids=ids, position_ids=np.tile(np.arange(7, dtype=np.int32) % 4, (2, 1)))


def has_token_types(config: Mapping[str, Any], argument_names: Collection[str]) -> bool:
    """GPT-2 has the argument too, but would add the embeddings of those words."""
    return "token_type_ids" in argument_names and (config.get("type_vocab_size") or 0) > 1


def _has_token_types(model: ImportedModule) -> bool:
    return has_token_types(info_of(model).config or {}, model.argument_names)


def _logits(output: Any) -> Tensor:
    logits: Tensor = output["logits"] if isinstance(output, Mapping) else output
    return logits
