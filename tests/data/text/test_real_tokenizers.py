import csv
import json

import pytest

from tests.data.text.helpers import PROSE, auto_tokenizer, chat, load, write
from unitrain.data.text import TOKENIZER_FILES, Tokenizer

pytestmark = pytest.mark.slow


def both(name):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(name, allow_patterns=[*TOKENIZER_FILES, "config.json"])
    return Tokenizer.from_folder(folder), auto_tokenizer(folder)


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-chinese",
        "FacebookAI/roberta-base",
    ],
)
@pytest.mark.parametrize("file", ["banking77/test.csv", "sib200-zh/train.tsv"])
def test_labelled_texts(name, file, test_data):
    ours, theirs = both(name)
    with (test_data / file).open(newline="", encoding="utf-8") as text:
        rows = list(csv.DictReader(text, delimiter="," if file.endswith("csv") else "\t"))
    splits = load("text", test_data / file, ours, max_length=48)
    expected = theirs([row["text"] for row in rows], truncation=True, max_length=48)
    assert [sample["input_ids"].tolist() for sample in splits.val] == expected["input_ids"]
    assert [splits.classes[x["label"]] for x in splits.val] == [row["category"] for row in rows]
    for text in [*PROSE, "a <mask> b [MASK]", "long " * 200]:
        assert ours.encode(text, PROSE[0]) == theirs(text, PROSE[0])["input_ids"]


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"])
def test_a_corpus(name, test_data):
    ours, theirs = both(name)
    file = test_data / "wikitext2/test.txt"
    expected = theirs.encode(file.read_text("utf-8"), add_special_tokens=False)
    whole = load("corpus", file, ours).val
    assert [token for row in whole for token in row["input_ids"].tolist()] == expected
    first = load("corpus", file.parent, ours, limit=8, max_length=512).val
    assert [x["labels"].tolist() for x in first] == [
        expected[n : n + 512] for n in range(0, 4096, 512)
    ]


def test_chats_of_three_turns(test_data, tmp_path):
    ours, theirs = both("HuggingFaceTB/SmolLM2-135M-Instruct")
    records = json.loads((test_data / "instructions/train.json").read_text("utf-8"))
    texts = [text.strip() for x in records for text in (x["instruction"] + x["input"], x["output"])]
    chats = [chat(*texts[n : n + 6], system="Be brief" * (n % 4)) for n in range(0, len(texts), 6)]
    val = load("chat", write(tmp_path / "chats.jsonl", chats), ours, max_length=8192).val
    for messages, sample in zip(chats, val, strict=True):
        ids = theirs.apply_chat_template(messages)["input_ids"]
        labels = [-100] * len(ids)
        for turn in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
            prompt = theirs.apply_chat_template(messages[:turn], add_generation_prompt=True)
            start = len(prompt["input_ids"])
            end = ids.index(theirs.eos_token_id, start) + 1
            labels[start:end] = ids[start:end]
        assert (sample["input_ids"].tolist(), sample["labels"].tolist()) == (ids, labels)
