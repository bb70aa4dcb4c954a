"""What a config.json says of a text model: its family, its kind and its limits."""

from collections.abc import Mapping
from typing import Any, Literal

from unitrain.errors import CheckpointError
from unitrain.models.libraries import TextKind as Kind
from unitrain.models.text import bert, decoder
from unitrain.models.text.bert import BertConfig
from unitrain.models.text.decoder import DecoderConfig

_POSITION_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
# These count their positions from after the padding id, as RoBERTa does.
_LIKE_ROBERTA = (
    *("camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet"),
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"),
)


def is_text_model(config: Mapping[str, Any]) -> bool:
    has_words = "model_type" in config and "vocab_size" in config and "vision_config" not in config
    return has_words or shipped_name(config) is not None


def shipped_name(config: Mapping[str, Any]) -> Literal["bert", "llama"] | None:
    """Name the shipped family. It serves only if there are no `unsupported_options`."""
    kind = str(config.get("model_type"))
    if kind in bert.ARCHITECTURES:
        return "bert"
    return "llama" if kind in decoder.ARCHITECTURES else None


def unsupported_options(config: Mapping[str, Any]) -> list[str]:
    """List the settings in which the network differs from the shipped ones."""
    if (name := shipped_name(config)) is None:
        return [f"model_type={config.get('model_type')}"]
    own = bert.unsupported(config) if name == "bert" else decoder.unsupported(config)
    return own + [key for key in ("quantization_config", "auto_map") if config.get(key)]


def max_positions(config: Mapping[str, Any]) -> int | None:
    """Return the most tokens that a sample may have, if the model has a limit."""
    kind = str(config.get("model_type"))
    limit = next((config[key] for key in _POSITION_KEYS if key in config), None)
    if limit is None and shipped_name(config):
        family = BertConfig if kind in bert.ARCHITECTURES else DecoderConfig
        limit = family.from_json({"model_type": kind}).max_position_embeddings
    if not isinstance(limit, int) or limit < 1:
        return None
    pad = config.get("pad_token_id")
    return limit - ((pad if isinstance(pad, int) else 1) + 1) * (kind in _LIKE_ROBERTA)


def kind_of(config: Mapping[str, Any]) -> Kind:
    """Say what the model is, unless it is asked to be the other."""
    for name in map(str, config.get("architectures") or ()):
        if name.endswith("ForSequenceClassification"):
            return "classifier"
        if name.endswith(("ForCausalLM", "LMHeadModel")):
            return "causal"
    is_decoder = shipped_name(config) == "llama" or config.get("is_decoder") or "n_embd" in config
    return "causal" if is_decoder else "classifier"


def require_kind(config: Mapping[str, Any], kind: Kind | None, source: str) -> None:
    if kind == "causal" and shipped_name(config) == "bert" and not config.get("is_decoder"):
        raise CheckpointError(
            f"{source} is an encoder, which cannot predict the next token.",
            "Use it with data=text, or take a decoder such as Llama, Qwen or GPT-2.",
        )


def require_shipped_options(config: Mapping[str, Any], source: str) -> None:
    if options := unsupported_options(config):
        raise CheckpointError(
            f"{source} is a network that unitrain does not ship ({', '.join(options)}).",
            "Leave model= out, and it is imported from transformers.",
        )
