"""Loading the files that people have into the shipped text models."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from unitrain.errors import CheckpointError
from unitrain.models.formats.renaming import State
from unitrain.models.import_info import ImportInfo
from unitrain.models.text import bert, decoder
from unitrain.models.text.bert import BertClassifier, BertConfig
from unitrain.models.text.decoder import Decoder, DecoderConfig
from unitrain.models.text.head import HeadRequest
from unitrain.models.weights import Weights
from unitrain.nn.loading import load_variables
from unitrain.ops.variables import Variable

_COMPUTED = ("embeddings.position_ids", "embeddings.token_type_ids", "rotary_emb.inv_freq")
_OTHER_TASKS = ("cls.", "lm_head.", "qa_outputs.")
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}
_EMBEDDING, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


def load_bert(settings: BertConfig, request: HeadRequest, seed: int) -> BertClassifier:
    model, weights = BertClassifier(settings, request.count), request.weights
    body = "roberta." if settings.is_roberta else "bert."
    last = "classifier.out_proj." if settings.is_roberta else "classifier."
    unused = (*_OTHER_TASKS, "roberta.pooler.", *["classifier."] * (not request.is_from_classifier))
    state = _with_our_names(weights.state, body, ("embeddings.", "encoder.", "pooler."), unused)
    variables, theirs = model.variables(), state.get(f"{last}weight")
    is_new = not request.keeps(0 if theirs is None else next(iter(theirs.shape), 0))
    drawn = [name for name in variables if is_new and name.startswith(last)]
    state = {name: tensor for name, tensor in state.items() if name not in drawn}
    for layer in ("bert.pooler.", "classifier.dense.") if theirs is None else ():
        if not any(name.startswith(layer) for name in state):
            drawn += [name for name in variables if name.startswith(layer)]
    _load(variables, state, weights, leaving=drawn)
    head = [name for name in variables if name.startswith("classifier.") or name in drawn]
    config = {**request.config, "architectures": [bert.ARCHITECTURES[settings.model_type]]}
    model.metadata.update(ImportInfo(**request.recorded(config, head, is_new)).as_metadata())
    return model.init(seed)


def load_decoder(settings: DecoderConfig, weights: Weights, config: Mapping[str, Any]) -> Decoder:
    state = _with_our_names(weights.state, "model.", ("embed_tokens.", "layers.", "norm."), ())
    if settings.tie_word_embeddings and _OUTPUT in state:
        embedding = state.setdefault(_EMBEDDING, state[_OUTPUT])
        if embedding is state[_OUTPUT] or np.array_equal(embedding, state[_OUTPUT]):
            del state[_OUTPUT]
        else:
            # The two were trained apart, and transformers then leaves them untied too.
            settings = dataclasses.replace(settings, tie_word_embeddings=False)
    model = Decoder(settings)
    _load(model.variables(), state, weights)
    changes = {
        "architectures": [decoder.ARCHITECTURES[settings.model_type]],
        "tie_word_embeddings": settings.tie_word_embeddings,
    }
    model.metadata.update(ImportInfo({**config, **changes}).as_metadata())
    return model


def _with_our_names(
    state: State, body: str, parts: tuple[str, ...], unused: tuple[str, ...]
) -> State:
    """A model that was saved without a head has the `parts` of its body at the top."""
    renamed = {}
    for name, tensor in state.items():
        layer, dot, last = name.rpartition(".")
        ours = f"{body * name.startswith(parts)}{layer}{dot}{_OLD_NAMES.get(last, last)}"
        if not ours.startswith(unused) and not ours.endswith(_COMPUTED):
            # A tensor that is there under both spellings keeps its name, and is reported as extra.
            renamed[name if ours in state else ours] = tensor
    return renamed


def _load(
    variables: Mapping[str, Variable], state: State, weights: Weights, leaving: Collection[str] = ()
) -> None:
    try:
        load_variables({name: v for name, v in variables.items() if name not in leaving}, state)
    except CheckpointError as error:
        raise CheckpointError(
            f"{weights.source} cannot be loaded. {error.cause}",
            "Put the config.json that belongs to the weights beside them.",
        ) from error
