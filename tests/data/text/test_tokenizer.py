import json
import pickle
import sys

import pytest

from tests.data.text.helpers import PROSE, auto_tokenizer, chat, write, write_tokenizer
from unitrain.data.text import Tokenizer, has_tokenizer
from unitrain.errors import CheckpointError, ConfigError

TEXTS = [*PROSE, "THE CAFÉ", "a</s>b <s> [SEP] [MASK]x <new> y<NEW>", ""]
ADDED = {"added_tokens_decoder": {"900": {"content": "<new>", "lstrip": True, "special": False}}}
FOLDERS = {
    "bert": ("wordpiece", "bert", {}),
    "cased": ("wordpiece", "bert", {"do_lower_case": False, "tokenize_chinese_chars": False}),
    "accents": ("wordpiece", "distilbert", {"strip_accents": False, **ADDED}),
    "vocab.txt": ("wordpiece", "bert", {"as_json": False}),
    "gpt2": ("bytes", "gpt2", {"add_bos_token": True, "additional_special_tokens": ["<new>"]}),
    "prefix": ("bytes", "gpt2", {"add_prefix_space": True, "split_special_tokens": True}),
    "merges.txt": ("bytes", "gpt2", {"as_json": False, "add_bos_token": True}),
    "roberta": ("bytes", "roberta", {}),
    "roberta merges.txt": ("bytes", "roberta", {"as_json": False, "add_prefix_space": True}),
    "qwen2": ("bytes", "qwen2", {"tokenizer_class": "LlamaTokenizer"}),
    "qwen3": ("bytes", "qwen3", {"eos_token": {"__type": "AddedToken", "content": "<|im_end|>"}}),
    "llama3": ("bytes", "llama", {"tokenizer_class": "PreTrainedTokenizerFast"}),
    "llama bytes": ("bytes", "llama", {"tokenizer_class": "LlamaTokenizerFast"}),
    "llama2": ("pieces", "llama", {"tokenizer_class": "LlamaTokenizer"}),
    "legacy": ("pieces", "llama", {"tokenizer_class": "LlamaTokenizer", "legacy": True}),
    "mistral": ("pieces", "mistral", {"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>"}),
    "xlm-roberta": ("unigram", "xlm-roberta", {}),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_ids_equal_autotokenizers_also_from_the_carried_files(name, tmp_path):
    kind, model_type, config = FOLDERS[name]
    folder = write_tokenizer(tmp_path / "model", kind, model_type, **config)
    ours = pickle.loads(pickle.dumps(Tokenizer.from_folder(folder)))
    for file, text in {**ours.files, "config.json": (folder / "config.json").read_text()}.items():
        write(tmp_path / "export" / file, text)
    for theirs in map(auto_tokenizer, (folder, tmp_path / "export")):
        for text in TEXTS:
            assert ours.encode(text) == (ids := theirs(text)["input_ids"])
            assert ours.encode(text, special_tokens=False) == theirs.encode(
                text, add_special_tokens=False
            )
            assert ours.encode(text, PROSE[0]) == theirs(text, PROSE[0])["input_ids"]
            assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=True)
        assert (ours.eos_id, ours.vocab_size) == (theirs.eos_token_id, len(theirs))


@pytest.mark.parametrize("name", ["bert", "roberta", "gpt2"])
def test_truncation_equals_transformers(name, tmp_path):
    folder = write_tokenizer(tmp_path, *FOLDERS[name][:2])
    ours, theirs = Tokenizer.from_folder(folder), auto_tokenizer(folder)
    sizes = (1, 4, 5, 9, 30)
    texts = [("good " * a, "bad " * b) for a in sizes for b in sizes] + [("good " * 30,)]
    for limit in (12, 13):
        for text, (sample, length) in zip(texts, ours.encode_samples(texts, limit), strict=True):
            expected = theirs(*text, truncation=True, max_length=limit)
            assert sample["input_ids"].tolist() == expected["input_ids"]
            zeros = [0] * len(expected["input_ids"])
            assert sample["token_type_ids"].tolist() == expected.get("token_type_ids", zeros)
            assert length == len(theirs(*text)["input_ids"])


def test_a_stream_gives_whole_characters(tokenizer):
    text = "Hello 龘👩‍🔧 there"
    stream = tokenizer.stream_decoder(tokenizer.encode("Say: "))
    pieces = [stream.step(token) for token in [*tokenizer.encode(text), tokenizer.eos_id]]
    assert "".join(pieces) == text


def test_end_tokens_come_from_both_configs_and_the_template(tokenizer, tmp_path):
    assert (tokenizer.end_ids, tokenizer.encode("</s>")) == ((2,), [2])
    files = {**tokenizer.files, "generation_config.json": '{"eos_token_id": [2, 10], "top_k": 5}'}
    chosen = Tokenizer(files).with_chat_template("chatml")
    assert Tokenizer(chosen.files).end_ids == (2, 10, *tokenizer.encode("<|im_end|>"))
    assert json.loads(chosen.files["generation_config.json"])["top_k"] == 5
    for name, text in chosen.files.items():
        write(tmp_path / name, text)
    expected = auto_tokenizer(tmp_path).apply_chat_template(chat("Hi"), add_generation_prompt=True)
    assert chosen.chat_ids(chat("Hi")) == expected["input_ids"]


def test_padding_falls_to_the_end_token_and_then_to_zero(tokenizer):
    def pad_id(**config):
        return Tokenizer({**tokenizer.files, "tokenizer_config.json": json.dumps(config)}).pad_id

    assert (pad_id(pad_token="<pad>", eos_token="</s>"), pad_id(eos_token="</s>"), pad_id()) == (
        4,
        2,
        0,
    )


def test_a_template_comes_from_its_file_or_else_from_the_config(tokenizer):
    listed = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}]
    files = {**tokenizer.files, "tokenizer_config.json": json.dumps({"chat_template": listed})}
    assert Tokenizer(files).chat_text([]) == "listed"
    assert Tokenizer({**files, "chat_template.jinja": "file"}).chat_text([]) == "file"
    assert not tokenizer.has_chat_template


def test_folders_that_cannot_be_read_say_why(tmp_path):
    assert not has_tokenizer(tmp_path)
    with pytest.raises(CheckpointError, match="has no tokenizer"):
        Tokenizer.from_folder(tmp_path)
    write(tmp_path / "tokenizer.model", "")
    with pytest.raises(CheckpointError, match="SentencePiece"):
        Tokenizer.from_folder(tmp_path)
    write(tmp_path / "tokenizer.json", '{"model": ')
    with pytest.raises(CheckpointError, match="cannot be read"):
        Tokenizer.from_folder(tmp_path).encode("a")


def test_stored_files_cannot_name_other_paths(tokenizer):
    with pytest.raises(CheckpointError, match="notes"):
        Tokenizer({**tokenizer.files, "../notes.txt": ""})


def test_a_missing_package_names_the_extra(tokenizer, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ConfigError, match=r"unitrain\[text\]"):
        Tokenizer(tokenizer.files).encode("a")
