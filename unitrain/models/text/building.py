"""From a config.json and pretrained weights to a text model."""

from collections.abc import Sequence
from pathlib import Path

from unitrain.errors import CheckpointError
from unitrain.models.formats.json_files import parsing
from unitrain.models.libraries import TextKind as Kind
from unitrain.models.text.bert import BertConfig
from unitrain.models.text.decoder import DecoderConfig
from unitrain.models.text.families import (
    is_text_model,
    require_kind,
    require_shipped_options,
    shipped_name,
)
from unitrain.models.text.head import HeadRequest
from unitrain.models.text.imported import import_text_model
from unitrain.models.text.native import load_bert, load_decoder
from unitrain.models.weights import Weights
from unitrain.nn import Module


def build_text_model(
    weights: Weights,
    kind: Kind,
    *,
    imported: bool,
    num_classes: int | None = None,
    classes: Sequence[str] | None = None,
    reset_head: bool = True,
    seed: int = 0,
) -> Module:
    """Build the model of `weights.imported.config`, and load it strictly.

    A head for other classes is drawn anew from `seed`, and so is a missing one. Without
    `reset_head` both are refused. The model's `ImportInfo.head` names every variable on top of the
    pretrained body, which must be trained even if the body is frozen: the classifier's layers, and
    a pooler that the weights lacked.

    A saved import is always loaded as one, and so is a decoder that is to be a classifier.
    """
    request = HeadRequest(weights, num_classes, classes, reset_head)
    config, source = request.config, weights.source
    if not is_text_model(config):
        raise CheckpointError(
            f"{source} has no config.json of a text model.",
            "Give a folder or a Hugging Face id of a model that transformers has saved.",
        )
    require_kind(config, kind, source)
    name = shipped_name(config)
    if imported or request.info.file or (name, kind) == ("llama", "classifier"):
        return import_text_model(request, kind, seed)
    with parsing(Path(source) / "config.json"):
        require_shipped_options(config, source)
        settings = (BertConfig if name == "bert" else DecoderConfig).from_json(config)
    if isinstance(settings, DecoderConfig):
        return load_decoder(settings, weights, config)
    return load_bert(settings, request, seed)
