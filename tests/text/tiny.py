"""Tiny random text models that transformers saves, and tokenizers to go with them."""

import json
from pathlib import Path

from unitrain.models.formats.safetensors_file import read_safetensors
from unitrain.models.formats.transformers_models import classes
from unitrain.models.import_info import ImportInfo
from unitrain.models.weights import Weights

VOCABULARY = 300
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
_ENCODER = {**_SIZES, "num_attention_heads": 4, "max_position_embeddings": 64}
_ENDS = {"bos_token_id": 1, "eos_token_id": 2}
_DECODER = {**_ENCODER, **_ENDS, "num_key_value_heads": 2, "max_position_embeddings": 256}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ENCODERS = {
    "bert": _ENCODER,
    "roberta": {**_ENCODER, "type_vocab_size": 1},
    "xlm-roberta": {**_ENCODER, "type_vocab_size": 1},
    "distilbert": {"dim": 32, "hidden_dim": 48, "n_layers": 1, "n_heads": 4},
    "electra": _ENCODER,
    "xlnet": {"d_model": 32, "d_inner": 48, "n_layer": 1, "n_head": 4, "d_head": 8},
}
DECODERS = {
    "llama": {**_DECODER, "tie_word_embeddings": True},
    "llama3": {**_DECODER, "rope_parameters": _LLAMA3_ROPE, "attention_bias": True},
    "mistral": {**_DECODER, "sliding_window": 5},
    "qwen2": _DECODER,
    "qwen3": {**_DECODER, "head_dim": 16},
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 4, "n_positions": 256, **_ENDS},
    "bloom": {"hidden_size": 32, "n_layer": 1, "n_head": 4},
}


def tiny_model(family, auto=None, **settings):
    """Return a model of transformers, in evaluation mode, whose every weight matters.

    `auto` ends the name of an auto class, such as "ForMaskedLM", or is "" for the bare body.
    By default an encoder is a classifier, and a decoder a causal language model.
    """
    import torch
    import transformers

    settings = {"vocab_size": VOCABULARY, **{**ENCODERS, **DECODERS}[family], **settings}
    config = transformers.AutoConfig.for_model(family.replace("llama3", "llama"), **settings)
    if auto is None:
        auto = "ForSequenceClassification" if family in ENCODERS else "ForCausalLM"
    model = getattr(transformers, f"AutoModel{auto}").from_config(config)
    draws = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight")
            parameter.copy_(is_gain + 0.2 * torch.randn(parameter.shape, generator=draws))
    return model.eval()


def save_tiny(folder, family, auto=None, chat=True, **settings):
    """Write `tiny_model` and a tokenizer for it into `folder`, and return the model."""
    model = tiny_model(family, auto, **settings)
    model.save_pretrained(folder)
    if family in ENCODERS:
        save_wordpiece_tokenizer(folder, like_roberta="roberta" in family)
    else:
        save_byte_tokenizer(folder, CHAT_TEMPLATE if chat else None)
    return model


def save_byte_tokenizer(folder, chat_template=CHAT_TEMPLATE):
    """A token for each byte, after <|endoftext|>, <|im_start|> and the end token <|im_end|>."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokens += [f"x{number}" for number in range(VOCABULARY - len(tokens))]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    settings = dict(zip(("pad_token", "bos_token", "eos_token"), special, strict=True))
    _save(folder, tokenizer, settings | ({"chat_template": chat_template} if chat_template else {}))


def save_wordpiece_tokenizer(folder, like_roberta=False):
    """A token for each letter and digit. RoBERTa pads with id 1, and has no token types."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    first = ["[CLS]", "[PAD]"] if like_roberta else ["[PAD]", "[CLS]"]
    special, letters = [*first, "[SEP]", "[UNK]"], "abcdefghijklmnopqrstuvwxyz0123456789"
    tokens = [*special, *letters, *".,!?'", *(f"##{letter}" for letter in letters)]
    ids = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    second = int(not like_roberta)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair=f"[CLS] $A [SEP] $B:{second} [SEP]:{second}",
        special_tokens=[(token, ids[token]) for token in ("[CLS]", "[SEP]")],
    )
    tokenizer.add_special_tokens(special)
    _save(folder, tokenizer, {f"{token[1:-1].lower()}_token": token for token in special})


def _save(folder, tokenizer, settings):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def weights_in(folder, **changes):
    """Read a saved model as `build_text_model` takes it, with these changes to its config."""
    config = json.loads((Path(folder) / "config.json").read_text()) | changes
    state = read_safetensors(Path(folder) / "model.safetensors")
    return Weights(state, None, classes(config), str(folder), imported=ImportInfo(config))
