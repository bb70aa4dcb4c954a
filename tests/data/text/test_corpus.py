import pickle
import random
import tracemalloc

import numpy as np
import pytest

from tests.data.text.helpers import PROSE, auto_tokenizer, load, write, write_tokenizer
from unitrain.data.text import Tokenizer, chunks, corpus_cache
from unitrain.errors import DataError

LINES = "".join(f"This is line {number}.\n" for number in range(1, 401))


def ids_of(dataset):
    return [token for sample in dataset for token in sample["input_ids"].tolist()]


@pytest.mark.parametrize(
    ("kind", "model_type", "config"),
    [
        ("bytes", "gpt2", {"add_prefix_space": True}),
        ("bytes", "qwen2", {}),
        ("pieces", "llama", {"tokenizer_class": "LlamaTokenizer"}),
        ("wordpiece", "bert", {}),
    ],
)
def test_ids_equal_those_of_the_whole_file(kind, model_type, config, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_cache, "CHUNK_SIZE", 1001)
    # Long runs are merged from their beginning, so a cut within one changes its tokens.
    runs = [" " * 5001, "o" * 5001, "12345" * 1001, "\n" * 3001]
    pieces = [*" ".join(PROSE).split(" "), "\n", "  ", "</s>"]
    text = " ".join(random.Random(0).sample(pieces * 40 + runs, 40 * len(pieces) + len(runs)))
    folder = write_tokenizer(tmp_path / "model", kind, model_type, **config)
    file = write(tmp_path / "a.txt", text)
    val = load("corpus", file, Tokenizer.from_folder(folder), max_length=2**20).val
    assert ids_of(val) == auto_tokenizer(folder).encode(text, add_special_tokens=False)


def test_the_end_of_a_file_is_held_out(tokenizer, tmp_path):
    file, ids = (
        write(tmp_path / "a.txt", LINES.replace("\n", "\r\n"), "utf-16"),
        tokenizer.encode(LINES),
    )
    splits = load("corpus", file, tokenizer, max_length=50, val_fraction=0.25)
    assert ids_of(splits.train) + ids_of(splits.val) == ids[: len(ids) - (len(ids) % 50 == 1)]
    assert len(splits.val) == round((len(splits.train) + len(splits.val)) / 4)
    assert np.array_equal(splits.val[0]["labels"], splits.val[0]["input_ids"])
    for row in (0, 7, 30):
        line = tokenizer.decode(ids[: 50 * row]).count("\n") + 1
        assert splits.train.name_of(row) == f"{file}, line {line}"
    assert ids_of(load("corpus", file, tokenizer, max_length=50, limit=3).val) == ids[:150]
    assert len(load("corpus", file, tokenizer, max_length=len(ids) - 1).val) == 1
    assert len(load("corpus", file, tokenizer, max_length=len(ids) - 2).val) == 2


def test_documents_are_joined_by_the_end_token(tokenizer, tmp_path):
    write(tmp_path / "a.txt", "First file")
    write(tmp_path / "b.jsonl", [{"text": "One"}, {"text": ""}, {"text": "Two"}])
    write(tmp_path / "README.md", "Not data")
    write(tmp_path / "test.txt", "Held out")
    splits = load("corpus", tmp_path, tokenizer)
    assert ids_of(splits.train) == tokenizer.encode("First file</s>One</s>Two")
    assert ids_of(splits.val) == tokenizer.encode("Held out")


def test_it_is_tokenised_once_until_the_file_changes(tokenizer, tmp_path, caplog):
    caplog.set_level("INFO")
    file = write(tmp_path / "a.txt", LINES)
    first, again = (load("corpus", file, tokenizer, max_length=n) for n in (64, 32))
    assert caplog.text.count("Tokenising") == 1
    assert ids_of(again.val)[:640] == ids_of(first.val)[:640]
    assert len(stored := pickle.dumps(first.val)) < 4 * len(ids_of(first.val)) / 10
    assert ids_of(pickle.loads(stored)) == ids_of(first.val)
    changed = load("corpus", write(file, f"New {LINES}"), tokenizer, max_length=64)
    assert ids_of(changed.val)[:50] == tokenizer.encode(f"New {LINES}")[:50]
    assert changed.fingerprint != first.fingerprint


def test_memory_does_not_grow_with_the_file(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_cache, "CHUNK_SIZE", 2**13)
    monkeypatch.setattr(chunks, "_BATCH", 2**13)
    monkeypatch.setattr("unitrain.utils.text._HEAD_BYTES", 2**13)
    peaks = []
    for copies in (1, 8, 80):
        file = write(tmp_path / "a.txt", LINES * copies)
        tracemalloc.start()
        load("corpus", file, tokenizer)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < file.stat().st_size / 4


def test_the_cache_remembers_what_was_skipped(tokenizer, tmp_path):
    file = write(tmp_path / "a.jsonl", '{"text": "One two"}\n{"body": "x"}\n{"text\n')
    assert ids_of(load("corpus", file, tokenizer, on_error="skip").val) == tokenizer.encode(
        "One two"
    )
    with pytest.raises(DataError, match=r"a.jsonl, line 2: there is no text"):
        load("corpus", file, tokenizer)


def test_a_bad_byte_far_into_a_file_is_located(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("unitrain.utils.text._HEAD_BYTES", 2**10)
    file = tmp_path / "a.txt"
    file.write_bytes(LINES.encode() + b"caf\xe9\n")
    with pytest.raises(DataError, match=r"a.txt, line 401"):
        load("corpus", file, tokenizer)
