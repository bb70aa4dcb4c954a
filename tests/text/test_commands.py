"""From a text model of transformers, through the commands, and back."""

import csv
import json
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

from tests.text import references
from tests.text.tiny import save_tiny
from tests.toys import losses, summary_of
from unitrain import TextClassification, nn
from unitrain.config.loading import load_config
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import DataError
from unitrain.models import load_text_model
from unitrain.models.imported import info_of

on_paddle = pytest.mark.only_on("paddle")
RUN = Path("run")
QUIET = "monitor.report_samples=8", "train.log_every=1"
WORDS = {"fruit": ["fig", "pear", "kiwi"], "<b>tool</b>": ["saw", "axe"], "city": ["rome", "oslo"]}


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_chats():
    Path("chats").mkdir()
    for split, numbers in (("train", range(12)), ("val", range(12, 15))):
        turns = [[("user", f"{n}+1?"), ("assistant", f"{n + 1}" + "!" * (n % 3))] for n in numbers]
        chats = [{"messages": [{"role": r, "content": c} for r, c in turn]} for turn in turns]
        Path("chats", f"{split}.jsonl").write_text("\n".join(map(json.dumps, chats)))
    return "data=chat", "data.root=chats", "data.max_length=32"


def save_reviews(pairs=False):
    Path("reviews").mkdir()
    rows = [(word, label) for label, words in WORDS.items() for word in words]
    for split, beginnings in (("train", ["a", "my", "one", "no"]), ("test", ["an"])):
        with Path("reviews", f"{split}.csv").open("w", newline="") as file:
            texts = [
                ([b, word] if pairs else [f"{b} {word}"], c) for b in beginnings for word, c in rows
            ]
            header = ["sentence1", "sentence2"] if pairs else ["text"]
            csv.writer(file).writerows([[*header, "label"], *([*t, c] for t, c in texts)])
    return "data=text", "data.root=reviews", "data.batch_size=7"


def evaluated(cli, *words):
    cli("eval", *words, "output=val.json")
    return json.loads(Path("val.json").read_text())


@pytest.mark.slow_on("mindspore")
def test_lora_on_chats_takes_the_steps_of_peft(cli, backend_name):
    save_tiny("base", "llama")
    references.save_adapters("start", references.language_model("base"), r=4, lora_alpha=8)
    words = "model.pretrained=start", *save_chats(), "optimizer.lr=0.01"
    cli(*words, *QUIET, f"backend={backend_name}", "out=run")

    theirs = references.with_adapters("start", is_trainable=True)
    made = references.assembled(*words)
    np.testing.assert_allclose(losses(RUN), references.training_losses(theirs, made, 9), atol=1e-4)
    summary = summary_of(RUN)
    val = summary["last_val"]
    assert val["loss"] == pytest.approx(references.validation_loss(theirs, made), abs=1e-4)
    assert val["perplexity"] == pytest.approx(np.exp(val["loss"]))
    # Two digits, none to two marks, and the end of the turn.
    assert val["tokens"] == 3 + 4 + 5
    assert summary["tokens_per_second"] > 20 * summary["samples_per_second"]
    assert "Perplexity" in Path("run/report.html").read_text()


@on_paddle
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3", ["model.dtype=bfloat16"]),
        pytest.param("gpt2", [], marks=pytest.mark.slow),
        pytest.param(
            "mistral",
            ["data.pack=true", "data.max_length=64", "train.recompute=false"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_both_exports_of_a_lora_run_give_its_loss(cli, backend_name, family, settings):
    save_tiny("base", family)
    chats, backend = save_chats(), f"backend={backend_name}"
    words = "model.pretrained=base", *chats, "model.lora.rank=2", "optimizer.lr=0.02"
    cli(*words, *settings, *QUIET, backend, "out=run")
    loss, made = summary_of(RUN)["val"]["loss"], references.assembled(*words)
    assert loss < references.validation_loss(references.language_model("base"), made) - 0.1
    assert Checkpoints(RUN).load("best").task["tokenizer"]

    assert "is read from" in cli("export", "run=run", "export.format=hf", "output=base", code=2).err
    cli("export", "run=run", "export.format=hf")
    merged = references.validation_loss(references.language_model("run/model_hf"), made)
    assert merged == pytest.approx(loss, abs=1e-4)
    tokenizer = transformers.AutoTokenizer.from_pretrained("run/model_hf")
    assert "assistant" in tokenizer.apply_chat_template(
        [{"role": "user", "content": "a"}], tokenize=False, add_generation_prompt=True
    )
    report = cli("export", "run=run", "export.format=peft").out
    is_rounded = "model.dtype=bfloat16" in settings
    assert ("NOT run or checked" in report) == is_rounded
    if is_rounded:
        return
    adapted = references.validation_loss(references.with_adapters("run/model_peft"), made)
    assert adapted == pytest.approx(loss, abs=1e-4)
    again = evaluated(cli, "model.pretrained=run/model_peft", *chats, backend)
    assert again["loss"] == pytest.approx(loss, abs=1e-4)


@pytest.mark.slow
@on_paddle
def test_a_lora_run_moves_between_backends_and_to_two_processes(cli, process, backend_name):
    save_tiny("base", "llama")
    words = "model.pretrained=base", *save_chats(), "model.lora.rank=2", "model.lora.dropout=0.1"
    words = *words, *QUIET, "optimizer.lr=0.01"
    cli(*words, "backend=paddle", "out=whole")
    process(*words, "backend=mindspore", "train.stop_after=4", "out=moved")
    process(*words, "backend=paddle", "devices=2", "out=moved")
    np.testing.assert_allclose(losses(Path("moved")), losses(Path("whole")), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("backend_name", "format_"), [("mindspore", "mindir"), ("paddle", "onnx")])
def test_an_exported_decoder_scores_a_corpus_of_any_length(cli, backend_name, format_):
    model = save_tiny("base", "llama3")
    Path("book.txt").write_text(text := "It was a dark and stormy night. " * 3)
    cli("export", "model.pretrained=base", f"export.format={format_}", f"output=model.{format_}")
    corpus = "data=corpus", "data.root=book.txt", "data.val_fraction=1", "data.max_length=24"
    val = evaluated(cli, f"artifact=model.{format_}", *corpus)
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained("base")(text)["input_ids"])
    rows = ids.reshape(4, 24)
    assert val["tokens"] == 4 * 23
    assert val["loss"] == pytest.approx(model(rows, labels=rows).loss.item(), abs=1e-4)


@on_paddle
@pytest.mark.parametrize(
    ("family", "pairs", "settings"),
    [
        ("bert", True, []),
        pytest.param("distilbert", False, ["model.lora.rank=4"], marks=pytest.mark.slow),
    ],
)
def test_a_text_classifier_learns_and_goes_back(cli, backend_name, family, pairs, settings):
    save_tiny("base", family, "")
    words = "model.pretrained=base", *save_reviews(pairs), *settings, f"backend={backend_name}"
    assert "28" in cli("check-data", *words[:4]).out
    cli(*words, *QUIET, "optimizer.lr=0.01", "train.epochs=12", "out=run")
    assert np.mean(losses(RUN)[-4:]) < 0.8 * np.mean(losses(RUN)[:4])
    assert "<b>tool" not in Path("run/report.html").read_text()

    cli("export", "run=run", "export.format=onnx")
    lines = cli("predict", "artifact=run/model.onnx", "input=reviews/test.csv").out.splitlines()
    ours = [json.loads(line) for line in lines]
    assert [each["line"] for each in ours] == list(range(2, 9))
    if pairs:
        Path("pairs.txt").write_text("an\tfig\n")
        line = cli("predict", "model.pretrained=run", "input=pairs.txt", words[-1]).out
        assert json.loads(line)["top"][0] == pytest.approx(ours[0]["top"][0], abs=1e-5)
        single = "data=text", "data.root=reviews", "data.text_column=sentence2"
        assert "do not mix" in cli("eval", "run=run", *single, words[-1], code=2).err
    cli("export", "run=run", "export.format=hf")
    auto = transformers.AutoModelForSequenceClassification
    models = [auto.from_pretrained("run/model_hf")]
    if settings:
        cli("export", "run=run", "export.format=peft")
        base = auto.from_pretrained("base", num_labels=3)
        models.append(peft.PeftModel.from_pretrained(base, "run/model_peft"))
        again = evaluated(cli, "model.pretrained=run/model_peft", *words[1:4], words[-1])
        assert again["loss"] == pytest.approx(summary_of(RUN)["val"]["loss"], abs=1e-4)
    *texts, labels = zip(
        *list(csv.reader(Path("reviews/test.csv").read_text().splitlines()))[1:], strict=True
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained("run/model_hf")
    inputs = tokenizer(*texts, padding=True, return_tensors="pt", return_token_type_ids=pairs)
    for model in models:
        scores = model(**inputs).logits.softmax(-1).max(-1)
        guesses = [models[0].config.id2label[index] for index in scores.indices.tolist()]
        assert [each["top"][0]["label"] for each in ours] == guesses
        np.testing.assert_allclose(
            [e["top"][0]["score"] for e in ours], scores.values.detach(), atol=1e-4
        )
    pairs_of = list(zip(labels, guesses, strict=True))
    f1 = [2 * pairs_of.count((c, c)) / (labels.count(c) + guesses.count(c)) for c in WORDS]
    assert summary_of(RUN)["val"]["f1"] == pytest.approx(np.mean(f1))


@on_paddle
def test_adapters_on_merged_weights_are_not_exported_for_the_original(cli, backend_name):
    save_tiny("base", "llama", num_hidden_layers=1)
    references.save_adapters("start", references.language_model("base"), r=2)
    new = "model.lora.merge=true", "model.lora.rank=2", "model.lora.targets=[q_proj]"
    cli("model.pretrained=start", *new, *save_chats(), "train.steps=1", "backend=paddle", "out=run")
    assert "do not fit" in cli("export", "run=run", "export.format=peft", code=2).err


def test_classes_keep_the_order_of_a_trained_head():
    names = sorted(WORDS, reverse=True)
    save_tiny("base", "bert", id2label=dict(enumerate(names)))
    made = references.assembled("model.pretrained=base", *save_reviews())
    assert list(made.task.classes) == names
    assert not info_of(made.model).head_is_new
    assert names[made.val[0]["label"]] == "fruit"
    with pytest.raises(DataError, match="different orders"):
        TextClassification(sorted(names)).collate([made.val[0]])


def test_a_script_keeps_all_of_a_new_head_trained():
    save_tiny("base", "bert", "ForMaskedLM")
    model = nn.add_lora(load_text_model("base", classes=["a", "b"])[0], 2)
    trained = {
        name.rpartition(".")[0] for name in model.trainable_parameters() if "lora" not in name
    }
    assert trained == {"classifier", "bert.pooler.dense"}


@pytest.mark.slow
@on_paddle
def test_compare_takes_a_language_model(cli, backend_name):
    save_tiny("base", "llama", num_hidden_layers=1)
    words = "model.pretrained=base", *save_chats(), "model.lora.rank=2", "model.dtype=bfloat16"
    cli("compare", *words, "compare.steps=2")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], {"lr": 2e-5, "warmup_ratio": 0.05}),
        (["model.lora.rank=8"], {"lr": 2e-4}),
        (["optimizer.lr=0.1", "schedule.warmup_epochs=1"], {"lr": 0.1, "warmup_ratio": None}),
        (["optimizer=adamw", "schedule=constant"], {"lr": 2e-5, "warmup_ratio": None}),
    ],
)
def test_the_task_has_defaults_below_the_users_settings(words, expected):
    config = load_config(["data=chat", "data.root=x", *words]).config
    assert type(config.optimizer).__name__ == "AdamW"
    found = vars(config.optimizer) | vars(config.schedule)
    assert {key: found[key] for key in expected} == expected


def test_a_target_keeps_its_own_dtype_argument():
    own = ["model._target_=my.net", "model.dtype=half"]
    assert load_config(own).config.replaced["model"]["dtype"] == "half"
    config = load_config(["model._target_=my.net", "model.lora.rank=2"]).config
    assert (config.model.lora.rank, list(config.replaced["model"])) == (2, ["_target_"])


@on_paddle
def test_what_does_not_go_together_is_refused(cli, backend_name):
    save_tiny("decoder", "llama")
    save_tiny("encoder", "bert")
    references.save_adapters("lora", references.language_model("decoder"), r=4)
    chats, decoder = save_chats(), "model.pretrained=decoder"
    for words, message in [
        (chats, "needs a text model with its tokenizer"),
        ([decoder], "Use data=chat or corpus"),
        (["model.pretrained=encoder", *chats], "is an encoder"),
        ([decoder, "model=resnet18", *chats], "is a text model"),
        ([decoder, "model=bert", *chats], "not of model=bert"),
        ([decoder, *chats, "model.dtype=bfloat16"], "none is frozen"),
        ([decoder, *chats, "model.lora.alpha=4"], "no rank"),
        (["model.pretrained=lora", *chats, "model.lora.rank=2"], "are loaded have 4"),
        (["predict", decoder, "input=chats/val.jsonl"], "unitrain generate"),
        (["export", decoder, "export.format=peft"], "the model has none"),
        (["export", decoder, "export.format=hf", "output=encoder"], "holds another model"),
        (["predict", "artifact=encoder", "input=chats/val.jsonl"], "as model.pretrained="),
        (["lora_rank=4"], "Did you mean model.lora.rank?"),
    ]:
        assert message in cli(*words, f"backend={backend_name}", code=2).err
