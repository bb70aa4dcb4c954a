"""Adapters on any model's linear layers, and peft's files."""

import json

import numpy as np
import pytest
import torch

from tests.text import references
from tests.text.tiny import save_tiny, tiny_model
from unitrain import interop, nn
from unitrain.errors import CheckpointError, ConfigError
from unitrain.graph.executor import on_host
from unitrain.models import load_text_model
from unitrain.models.formats.peft_folder import read_peft
from unitrain.models.text.calling import causal_logits

X = np.random.default_rng(0).standard_normal((3, 4), dtype=np.float32)
IDS = np.arange(3, 17, dtype=np.int32).reshape(2, 7)


def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)).init(0)


def imported_mlp():
    layers = torch.nn.Linear(4, 6), torch.nn.ReLU(), torch.nn.Linear(6, 2)
    return interop.from_torch(torch.nn.Sequential(*layers), X)


@pytest.mark.parametrize("build", [mlp, imported_mlp])
def test_an_adapter_adds_its_scaled_product_and_merges(build):
    model = build()
    run, before = on_host(model), model.state()
    first = run(X).numpy()
    nn.add_lora(model, 2, alpha=3, targets=["0"], train=["2"]).init(0)
    trained = ["0.lora_A.weight", "0.lora_B.weight", "2.weight", "2.bias"]
    assert list(model.trainable_parameters()) == trained
    np.testing.assert_array_equal(run(X).numpy(), first)

    model.variables()["0.lora_B.weight"].set(up := np.linspace(-1, 1, 12).reshape(6, 2))
    weight = before["0.weight"] + 1.5 * up @ model.state()["0.lora_A.weight"]
    hidden = np.maximum(X @ weight.T + before["0.bias"], 0)
    expected = hidden @ before["2.weight"].T + before["2.bias"]
    np.testing.assert_allclose(run(X).numpy(), expected, atol=1e-5)
    if build is imported_mlp:
        theirs = model.to_torch()(torch.tensor(X)).detach()
        np.testing.assert_allclose(theirs, expected, atol=1e-5)

    assert nn.merge_lora(model).state().keys() == before.keys()
    np.testing.assert_allclose(run(X).numpy(), expected, atol=1e-5)


def test_wrong_targets_are_refused_with_the_names_that_there_are():
    with pytest.raises(
        ConfigError, match=r"(?s)'q_proj', which names no linear layer.*end in 0, 2"
    ):
        nn.add_lora(mlp(), 2, targets=["q_proj"])
    with pytest.raises(ConfigError, match="has adapters already"):
        nn.add_lora(nn.add_lora(mlp(), 2), 2)
    with pytest.raises(ConfigError, match="no linear layer"):
        nn.add_lora(nn.Conv2d(1, 1, 1), 2)


def test_a_tied_head_gets_no_adapter():
    model = interop.from_torch(tiny_model("gpt2"))
    with pytest.raises(ConfigError, match=r"lm_head.* names no|lm_head shares"):
        nn.add_lora(model, 2, targets=["lm_head"])
    own = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4))
    own[2].weight = own[0].weight
    assert {name[0] for name in nn.add_lora(own, 2).trainable_parameters()} == {"1"}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen2", {"target_modules": ["q_proj", "down_proj", "lm_head"], "use_rslora": True}),
        ("gpt2", {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}),
    ],
)
def test_adapters_of_peft_give_its_logits(tmp_path, family, settings):
    save_tiny(tmp_path / "base", family)
    base = references.language_model(tmp_path / "base")
    references.save_adapters(tmp_path / "lora", base, r=4, lora_alpha=12, **settings)
    theirs = references.with_adapters(tmp_path / "lora")(torch.tensor(IDS).long()).logits.detach()
    model = load_text_model(str(tmp_path / "lora"))[0].eval()
    run = on_host(lambda ids: causal_logits(model, ids))
    np.testing.assert_allclose(run(IDS).numpy(), theirs, atol=1e-4)
    nn.merge_lora(model)
    np.testing.assert_allclose(run(IDS).numpy(), theirs, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"use_dora": True},
        {"bias": "all"},
        {"init_lora_weights": "pissa"},
        {"alpha_pattern": {"q_proj": 2}},
        {"peft_type": "IA3"},
        {"an_option_of_a_later_version": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_adapters_that_compute_something_else_are_refused(tmp_path, change):
    references.save_adapters(tmp_path, tiny_model("llama"), r=2)
    assert read_peft(tmp_path).adapters.rank == 2
    file = tmp_path / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(CheckpointError, match=f"has {next(iter(change))}="):
        read_peft(tmp_path)
