"""Generation gives the tokens of transformers, and samples from the right distribution."""

import collections
import json
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

from tests.text.tiny import VOCABULARY, save_tiny, tiny_model, weights_in
from unitrain import nn
from unitrain.cli import main
from unitrain.config.loading import load_config
from unitrain.data.text import Tokenizer
from unitrain.errors import ConfigError, DataError, ModelError
from unitrain.graph.function import Function
from unitrain.inference import GenerateConfig, Generator, generation, generation_cache
from unitrain.inference.generation_sampling import choose_token
from unitrain.models.text.building import build_text_model
from unitrain.nn.lora import adapted_layers

RNG = np.random.default_rng(0)
PROMPTS = [RNG.integers(3, VOCABULARY, length).tolist() for length in (70, 1, 9)]


def generator_of(folder, backend, mode="graph", **options):
    weights = weights_in(folder)
    imported = weights.imported.config["model_type"] == "gpt2"
    model = build_text_model(weights, "causal", imported=imported)
    return Generator(model, Tokenizer.from_folder(folder), backend, mode, **options)


def sampled_like(theirs, generator, prompts, **settings):
    """Check the logits of each step against those of the whole text, which need no cache.

    Tokens are sampled, since a random model's greedy ones soon go round in circles.
    """
    seen = collections.defaultdict(list)

    def recording(logits, temperature, top_p, rng):
        seen[rng].append(logits)
        return choose_token(logits, temperature, top_p, rng)

    with mock.patch.object(generation, "choose_token", recording):
        completions = list(generator.generate(prompts, GenerateConfig(temperature=1, **settings)))
    for prompt, completion, logits in zip(prompts, completions, seen.values(), strict=True):
        with torch.no_grad():
            expected = theirs(torch.tensor([prompt + completion.ids[:-1]])).logits[0]
        np.testing.assert_allclose(logits, expected[len(prompt) - 1 :], atol=1e-4, rtol=0)
    return [(len(completion.ids), completion.finish) for completion in completions]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_tiny(folder, "llama")


@pytest.fixture(scope="module")
def generator(llama, backend):
    return generator_of(llama[0], backend)


@pytest.mark.parametrize(
    "family",
    [
        "llama3",
        pytest.param("mistral", marks=pytest.mark.only_on("paddle")),
        pytest.param("qwen3", marks=[pytest.mark.slow, pytest.mark.only_on("paddle")]),
        pytest.param("gpt2", marks=[pytest.mark.slow, pytest.mark.only_on("paddle")]),
    ],
)
def test_each_step_has_the_logits_of_transformers(family, backend, tmp_path, monkeypatch):
    theirs = save_tiny(tmp_path, family, **{"attention_dropout": 0.5} if family != "gpt2" else {})
    generator, compiled, compile_one = (
        generator_of(tmp_path, backend, end_ids=()),
        [],
        Function._compile,
    )
    monkeypatch.setattr(Function, "_compile", lambda *a: compiled.append(1) or compile_one(*a))
    ends = sampled_like(theirs, generator, PROMPTS, max_tokens=140, batch_size=2)
    assert ends == [(140, "max_tokens")] * 3
    assert len(compiled) == 3
    assert generator.model.training


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_the_cache_grows_until_the_models_last_position(llama, backend, monkeypatch):
    monkeypatch.setattr(generation_cache, "_FIRST_ROOM", 0)
    generator = generator_of(llama[0], backend, "eager", end_ids=())
    ends = sampled_like(llama[1], generator, PROMPTS[1:], max_tokens=10**9)
    assert ends == [(256 - 1, "max_positions"), (256 - 9, "max_positions")]


@pytest.mark.only_on("paddle")
def test_adapters_on_bfloat16_weights_generate_as_their_merge_does(backend, tmp_path):
    theirs = tiny_model("qwen2")
    for parameter in theirs.parameters():
        parameter.data = parameter.data.bfloat16().float()
    theirs.save_pretrained(tmp_path)
    model = build_text_model(weights_in(tmp_path), "causal", imported=False)
    for parameter in model.parameters().values():
        parameter.convert("bfloat16")
    nn.add_lora(model, 2, 4, ["k_proj", "up_proj"], dropout=0.5).init(0)
    for path, layer in adapted_layers(model).items():
        down, up = (model.parameters()[f"{path}.lora_{part}.weight"] for part in "AB")
        up.set(np.random.default_rng(0).normal(0, 0.2, up.shape))
        assert layer.weight.dtype == "bfloat16"
        theirs.get_submodule(path).weight.data += 2 * torch.tensor(up.numpy() @ down.numpy())
    sampled_like(theirs, Generator(model, None, backend), PROMPTS[2:], max_tokens=4)


@pytest.mark.only_on("paddle")
def test_each_row_stops_at_its_own_end_token(generator, monkeypatch):
    config = GenerateConfig(max_tokens=20, temperature=1.0)
    monkeypatch.setattr(generator, "end_ids", ())
    whole = [each.ids for each in generator.generate(PROMPTS, config)]
    end = next(token for token in whole[0][3:] if token not in whole[1] + whole[2])
    monkeypatch.setattr(generator, "end_ids", (end,))
    streamed = [[], [], []]
    first, *others = generator.generate(
        PROMPTS, config, on_token=lambda i, x: streamed[i].append(x)
    )
    assert (first.ids, first.finish) == (whole[0][: whole[0].index(end) + 1], "end_token")
    assert first.text == generator.tokenizer.decode(first.ids[:-1])
    assert [each.ids for each in others] == whole[1:]
    assert streamed == [first.ids, *whole[1:]]


@pytest.mark.only_on("paddle")
def test_a_sample_depends_on_its_seed_and_not_on_its_batch(generator):
    def sampled(prompts, seed):
        config = GenerateConfig(max_tokens=20, temperature=1.0, top_p=0.9)
        return [each.ids for each in generator.generate(prompts, config, seed=seed)]

    _, together, again = sampled([PROMPTS[0], PROMPTS[2], PROMPTS[2]], seed=1)
    assert sampled([PROMPTS[2]], seed=1) == [together]
    assert sampled([PROMPTS[2]], seed=2) != [together]
    assert again != together


@pytest.mark.parametrize(
    ("temperature", "top_p"), [(1.0, 1.0), (0.5, 1.0), (2.0, 0.7), (1.0, 0.01)]
)
def test_tokens_are_drawn_as_the_warpers_of_transformers_say(temperature, top_p):
    logits, rng = np.array([0.3, 2.0, -1.0, 1.2, -9.0, 0.9], np.float32), np.random.default_rng(0)
    scores = transformers.TopPLogitsWarper(top_p)(None, torch.tensor(logits[None]) / temperature)
    expected = scores.softmax(-1)[0].numpy()
    draws = [choose_token(logits, temperature, top_p, rng) for _ in range(3000)]
    shares = np.bincount(draws, minlength=6) / 3000
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert not shares[expected == 0].any()


def test_logits_that_are_not_finite_give_no_token():
    with pytest.raises(ModelError, match="not finite"):
        choose_token(np.array([1.0, np.nan, 2.0]), 0.0, 1.0, RNG)


@pytest.mark.only_on("paddle")
def test_a_prompt_goes_into_the_chat_template_unless_it_is_raw(generator, llama):
    theirs = transformers.AutoTokenizer.from_pretrained(llama[0])
    chat = [{"role": "user", "content": "Hi 你好"}]
    expected = theirs.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert generator.encode("Hi 你好") == generator.encode(chat) == expected
    assert generator.encode("Hi 你好", chat=False) == theirs("Hi 你好")["input_ids"]


@pytest.mark.only_on("paddle")
@pytest.mark.parametrize(
    ("prompt", "error", "message"),
    [
        ("", DataError, "Prompt 2 has no tokens"),
        ("x" * 256, DataError, "Prompt 2 has 256 tokens, and the model takes 256"),
        ([5, VOCABULARY], DataError, "outside the model's vocabulary"),
        ([{"role": "user", "content": "Hi"}], ConfigError, "is a conversation"),
    ],
)
def test_a_bad_prompt_is_refused_before_any_is_continued(generator, prompt, error, message):
    with pytest.raises(error, match=message):
        generator.generate(["fine", prompt], GenerateConfig(chat=False))


@pytest.mark.parametrize(
    "text", ["Hello, world (a=b) 你好 ${x}", "???", "null", "007", '"a"', "[1,2]\n\\${y} ", ""]
)
def test_a_prompt_arrives_as_typed(text):
    assert load_config([f"prompt={text}"]).config.prompt == text


def their_completion(folder, prompt, count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    if isinstance(prompt, str):
        inputs = tokenizer(prompt, return_tensors="pt")
    else:
        inputs = tokenizer.apply_chat_template(
            prompt, add_generation_prompt=True, return_tensors="pt"
        )
    given = inputs["input_ids"]
    ids = model.generate(given, max_new_tokens=count, do_sample=False)[0, given.shape[1] :].tolist()
    return {"ids": ids, "text": tokenizer.decode(ids, skip_special_tokens=True)}


@pytest.mark.only_on("paddle")
def test_the_command_streams_a_prompt_and_writes_a_file_of_them(
    backend_name, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    save_tiny("base", "qwen2")
    words = "generate", "model.pretrained=base", f"backend={backend_name}", "generate.max_tokens=12"
    prompt, chat = "Hello, world (a=b) 你好 ${x}", [{"role": "user", "content": "Why?"}]
    expected = their_completion("base", prompt, 12)
    writes = []
    with mock.patch.object(sys, "stdout", mock.Mock(write=writes.append, isatty=lambda: True)):
        assert main([*words, f"prompt={prompt}", "generate.chat=false", "output=one.jsonl"]) == 0
    assert "".join(writes) == expected["text"] + "\n"
    assert len(list(filter(None, writes))) > 4
    line = json.loads((tmp_path / "one.jsonl").read_text())
    assert line == {"prompt": prompt, **expected, "finish": "max_tokens"}

    (tmp_path / "in.jsonl").write_text('{"prompt": "Hi"}\n' + json.dumps({"messages": chat}))
    capsys.readouterr()
    assert main([*words, "input=in.jsonl"]) == 0
    out, err = capsys.readouterr()
    chats = [{"role": "user", "content": "Hi"}], chat
    for line, messages in zip(out.rstrip("\n").split("\n"), chats, strict=True):
        assert json.loads(line)["ids"] == their_completion("base", messages, 12)["ids"]
    assert "chat template" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["generate"], "There is no prompt"),
        (["generate", "prompt=a", "input=b"], "Both prompt= and input="),
        (["generate", "prompt=a", "generate.top_p=0"], "generate.top_p is 0"),
        (["generate", "prompt=\udcff"], "not valid UTF-8"),
        (["train", "prompt=a"], "train does not use prompt="),
    ],
)
def test_the_command_refuses_before_it_loads_a_model(words, message, capsys):
    assert main(words) == 2
    assert message in capsys.readouterr().err
