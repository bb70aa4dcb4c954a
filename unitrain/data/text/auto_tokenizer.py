"""Building a `tokenizers.Tokenizer` that gives the ids of transformers' `AutoTokenizer`.

For the classes below, transformers 5 takes the vocabulary from tokenizer.json, and the steps
around it from the class and tokenizer_config.json. Other classes use tokenizer.json as it is.
"""

from collections.abc import Mapping
from typing import Any

from unitrain.data.text.extra import require_package
from unitrain.data.text.tokenizer_files import CONFIG, damaged, json_of, needs_conversion

_FAMILY_OF_CLASS = {
    **dict.fromkeys(("Bert", "DistilBert", "Electra", "MobileBert"), "bert"),
    "GPT2": "gpt2",
    "Roberta": "roberta",
    "XLMRoberta": "xlm-roberta",
    "Llama": "llama",
    "Qwen2": "qwen2",
}
_LLAMA = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_ROBERTA = {
    **_LLAMA,
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "cls_token": "<s>",
    "mask_token": "<mask>",
}
_DEFAULT_TOKENS = {
    "bert": {f"{name}_token": f"[{name.upper()}]" for name in ("unk", "sep", "pad", "cls", "mask")},
    "gpt2": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "qwen2": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
    "llama": _LLAMA,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
}
_QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class TokenizerSettings:
    """tokenizer_config.json, with the defaults of its class and what older files add."""

    def __init__(self, files: Mapping[str, str]) -> None:
        config = json_of(files, CONFIG)
        self.class_name = str(config.get("tokenizer_class") or "").removesuffix("Fast")
        self.family = _FAMILY_OF_CLASS.get(self.class_name.removesuffix("Tokenizer"))
        if not self.class_name and "tokenizer.json" not in files:
            self.family = "bert" if "vocab.txt" in files else "gpt2"
        # Some models name this class for a byte-level vocabulary, which it does not fit.
        if self.family == "llama" and '"ByteLevel"' in files.get("tokenizer.json", ""):
            self.family = None
        if "added_tokens_decoder" not in config:
            config |= json_of(files, "special_tokens_map.json")
        self.values: dict[str, Any] = {**_DEFAULT_TOKENS.get(self.family or "", {}), **config}
        self.named_tokens = {
            key: _content(value)
            for key, value in self.values.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        """Such as `eos_token`. A chat template may use them."""

    def get(self, key: str, default: Any) -> Any:
        return default if self.values.get(key) is None else self.values[key]


def build_pipeline(files: Mapping[str, str], settings: TokenizerSettings) -> Any:
    require_package("tokenizers")
    if "tokenizer.json" not in files and settings.family not in (
        "bert",
        "gpt2",
        "roberta",
        "qwen2",
    ):
        raise needs_conversion(f"A {settings.class_name} can be read only from tokenizer.json")
    try:
        pipeline = _with_vocabulary(files, settings)
        pipeline.no_truncation()
        pipeline.no_padding()
        _set_splitting(pipeline, settings)
        _add_tokens(pipeline, files, settings)
        _set_special_tokens(pipeline, settings, "tokenizer.json" in files)
        pipeline.encode_special_tokens = bool(settings.get("split_special_tokens", False))
    except Exception as error:  # tokenizers raises nothing more specific.
        raise damaged("files", error) from None
    return pipeline


def _with_vocabulary(files: Mapping[str, str], settings: TokenizerSettings) -> Any:
    from tokenizers import Tokenizer, models

    if "tokenizer.json" in files:
        return Tokenizer.from_str(files["tokenizer.json"])
    if settings.family == "bert":
        words = files["vocab.txt"].removesuffix("\n").split("\n")
        vocabulary = {word.rstrip(): index for index, word in enumerate(words)}
        return Tokenizer(models.WordPiece(vocabulary, unk_token=settings.named_tokens["unk_token"]))
    lines = [line for line in files["merges.txt"].split("\n") if not line.startswith("#version")]
    merges = [(left, right) for left, right in (line.split(" ") for line in lines if line)]
    return Tokenizer(models.BPE(json_of(files, "vocab.json"), merges))


def _set_splitting(pipeline: Any, settings: TokenizerSettings) -> None:
    from tokenizers import Regex, decoders, normalizers
    from tokenizers import pre_tokenizers as split

    family = settings.family
    space = settings.get("add_prefix_space", family in ("llama", "xlm-roberta"))
    if family == "bert":
        pipeline.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents", None),
            lowercase=settings.get("do_lower_case", True),
        )
        pipeline.pre_tokenizer, pipeline.decoder = split.BertPreTokenizer(), decoders.WordPiece()
    elif family in ("gpt2", "roberta"):
        pipeline.normalizer, pipeline.decoder = None, decoders.ByteLevel()
        pipeline.pre_tokenizer = split.ByteLevel(add_prefix_space=space)
    elif family == "qwen2":
        pipeline.normalizer, pipeline.decoder = normalizers.NFC(), decoders.ByteLevel()
        words = split.Split(Regex(_QWEN2_WORDS), "isolated")
        as_bytes = split.ByteLevel(add_prefix_space=space, use_regex=False)
        pipeline.pre_tokenizer = split.Sequence([words, as_bytes])
    elif family == "llama":
        scheme = ("always" if settings.get("legacy", False) else "first") if space else "never"
        pipeline.normalizer = None
        pipeline.pre_tokenizer = split.Metaspace(prepend_scheme=scheme, split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        pipeline.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * space)
    elif family == "xlm-roberta":
        found = pipeline.normalizer
        each: Any = found if isinstance(found, normalizers.Sequence) else [found]
        pipeline.normalizer = next(
            (x for x in each if isinstance(x, normalizers.Precompiled)), None
        )
        scheme = "always" if space else "never"
        marked = split.Metaspace(prepend_scheme=scheme)
        pipeline.pre_tokenizer = split.Sequence([split.WhitespaceSplit(), marked])
        pipeline.decoder = decoders.Metaspace(prepend_scheme=scheme)


def _add_tokens(pipeline: Any, files: Mapping[str, str], settings: TokenizerSettings) -> None:
    from tokenizers import AddedToken

    extra = settings.get("extra_special_tokens", None) or settings.get(
        "additional_special_tokens", []
    )
    extra = extra.values() if isinstance(extra, dict) else extra
    special = [*settings.named_tokens.values(), *map(_content, extra)]
    listed = settings.get("added_tokens_decoder", None)
    if listed is None:
        known = {token.content for token in pipeline.get_added_tokens_decoder().values()}
        listed = {
            index: {"content": text, "special": text in special, "normalized": text not in special}
            for text, index in json_of(files, "added_tokens.json").items()
            if text not in known
        }
    pipeline.add_tokens([AddedToken(**listed[index]) for index in sorted(listed, key=int)])
    known = {token.content for token in pipeline.get_added_tokens_decoder().values()}
    pipeline.add_special_tokens([text for text in special if text not in known])


def _set_special_tokens(pipeline: Any, settings: TokenizerSettings, has_json: bool) -> None:
    """Choose the tokens that go around a text."""
    from tokenizers import processors

    def token(name: str) -> tuple[str, int]:
        return (text := settings.named_tokens[f"{name}_token"]), pipeline.token_to_id(text)

    def surround(single: str, pair: str, *names: str) -> None:
        texts = {name: token(name)[0] for name in names}
        pipeline.post_processor = processors.TemplateProcessing(
            single.format(**texts), pair.format(**texts), list(map(token, names))
        )

    if settings.family == "bert":
        surround("{cls} $A {sep}", "{cls} $A {sep} $B:1 {sep}:1", "cls", "sep")
    elif settings.family == "roberta":
        surround("{cls} $A {sep}", "{cls} $A {sep} {sep} $B:0 {sep}", "cls", "sep")
    elif settings.family == "xlm-roberta":
        surround("{bos} $A {eos}", "{bos} $A {eos} {eos} $B:0 {eos}", "bos", "eos")
    elif not has_json or pipeline.post_processor is None:
        # add_bos_token and add_eos_token count only where there is no tokenizer.json.
        names = [
            name
            for name in ("bos", "eos")
            if not has_json
            and settings.get(f"add_{name}_token", False)
            and f"{name}_token" in settings.named_tokens
        ]
        single = ["{bos}"] * ("bos" in names) + ["$A"] + ["{eos}"] * ("eos" in names)
        second = [f"{piece}:1".replace("$A", "$B") for piece in single]
        surround(" ".join(single), " ".join(single + second), *names)


def _content(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)
