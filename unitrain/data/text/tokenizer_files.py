"""The files of a Hugging Face tokenizer, and the settings in them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unitrain.errors import CheckpointError

CONFIG = "tokenizer_config.json"
GENERATION_CONFIG = "generation_config.json"
TEMPLATE = "chat_template.jinja"
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt")
_SENTENCEPIECE = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model")

TOKENIZER_FILES = (
    *("tokenizer.json", CONFIG, "special_tokens_map.json", "added_tokens.json"),
    *(*_VOCABULARIES, TEMPLATE, GENERATION_CONFIG),
)
"""The names of the files in a model's folder that a `Tokenizer` may hold."""

_CLASS_OF_MODEL = {
    "bert": "BertTokenizer",
    "distilbert": "BertTokenizer",
    "electra": "BertTokenizer",
    "gpt2": "GPT2Tokenizer",
    "qwen2": "Qwen2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}


def has_tokenizer(folder: str | Path) -> bool:
    """Whether the folder holds a tokenizer, be it one that cannot be read."""
    names = ("tokenizer.json", CONFIG, *_VOCABULARIES, *_SENTENCEPIECE)
    return any(Path(folder, name).is_file() for name in names)


def read_tokenizer_files(folder: Path) -> dict[str, str]:
    """Return the files that define the tokenizer, so that it no longer needs config.json."""
    names = {name for name in (*TOKENIZER_FILES, "config.json") if (folder / name).is_file()}
    if "tokenizer.json" in names:
        names -= set(_VOCABULARIES)
    elif not has_tokenizer(folder):
        raise CheckpointError(f"{folder} has no tokenizer.", "Copy the model's tokenizer into it.")
    elif "vocab.txt" not in names and not {"vocab.json", "merges.txt"} <= names:
        raise needs_conversion(
            f"{folder} has no tokenizer.json, and SentencePiece files are not read"
        )
    files = {name: _read(folder / name) for name in sorted(names)}
    model, config = json_of(files, "config.json"), json_of(files, CONFIG)
    files.pop("config.json", None)
    kind, stated = str(model.get("model_type")), config.get("tokenizer_class")
    chosen = stated or model.get("tokenizer_class") or _CLASS_OF_MODEL.get(kind)
    # For these two, AutoTokenizer overrules the class that the files state.
    chosen = {"mistral": "PreTrainedTokenizerFast", "qwen2": "Qwen2Tokenizer"}.get(kind, chosen)
    if chosen != stated:
        files[CONFIG] = to_json({**config, "tokenizer_class": chosen})
    return files


def needs_conversion(cause: str) -> CheckpointError:
    return CheckpointError(
        f"{cause}.",
        "Have transformers write tokenizer.json: "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER).",
    )


def json_of(files: Mapping[str, str], name: str) -> dict[str, Any]:
    """A file's object, or an empty one if there is no such file."""
    try:
        content = json.loads(files.get(name, "{}"))
    except (ValueError, RecursionError) as error:
        raise damaged(name, error) from None
    if not isinstance(content, dict):
        raise damaged(name, "it holds no JSON object")
    return content


def to_json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def damaged(name: object, reason: object) -> CheckpointError:
    return CheckpointError(
        f"The tokenizer's {name} cannot be read: {reason}.", "Download or copy the model again."
    )


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8")
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None
