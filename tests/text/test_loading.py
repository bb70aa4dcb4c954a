"""Text models load the files that people have, strictly, and never approximately."""

import dataclasses
import json
import sys

import numpy as np
import peft
import pytest
import torch
from safetensors.numpy import load_file, save_file

from tests.text.test_families import assert_classifies_alike
from tests.text.tiny import save_tiny, tiny_model, weights_in
from unitrain.errors import CheckpointError, ConfigError
from unitrain.models import read_weights
from unitrain.models.formats.imported_file import write_file
from unitrain.models.imported import info_of
from unitrain.models.libraries import load_library
from unitrain.models.text.building import build_text_model
from unitrain.models.text.calling import capture_calls, causal_logits
from unitrain.models.text.decoder import DecoderConfig
from unitrain.models.text.families import max_positions, unsupported_options

IDS = np.arange(5, 17, dtype=np.int32).reshape(2, 6)
EMBEDDING, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


def saved(folder, family, auto=None, **settings):
    theirs = save_tiny(folder, family, auto, **settings)
    return {name: x.numpy() for name, x in theirs.state_dict().items()}, weights_in(folder)


def with_state(weights, state):
    return dataclasses.replace(weights, state=state)


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize(
    ("family", "auto", "new"),
    [
        ("bert", "", {"classifier"}),
        ("bert", "ForPreTraining", {"classifier"}),
        ("bert", "ForMaskedLM", {"classifier", "bert.pooler.dense"}),
        ("bert", "ForTokenClassification", {"classifier", "bert.pooler.dense"}),
        ("roberta", "", {"classifier.dense", "classifier.out_proj"}),
        ("roberta", "ForMaskedLM", {"classifier.dense", "classifier.out_proj"}),
    ],
)
def test_a_body_of_another_task_gets_a_new_head(tmp_path, family, auto, new, imported):
    theirs, weights = saved(tmp_path, family, auto)
    old = {n.replace("Norm.weight", "Norm.gamma"): x for n, x in weights.state.items()}
    old[f"{family + '.' if auto else ''}embeddings.position_ids"] = np.arange(64)[None]
    model = build_text_model(with_state(weights, old), "classifier", imported=imported, seed=3)
    info = info_of(model)
    assert {name.rpartition(".")[0] for name in info.head} == new
    assert info.head_is_new
    assert info.config["architectures"] == [f"{family.title()}ForSequenceClassification"]
    other = build_text_model(weights, "classifier", imported=False, seed=3).parameters()
    for name, parameter in model.parameters().items():
        plain = name if auto else name.removeprefix(f"{family}.")
        expected = other[name].numpy() if name in info.head else theirs[plain]
        np.testing.assert_array_equal(parameter.numpy(), expected)
    assert model.parameters()[info.head[-2]].numpy().std() == pytest.approx(0.02, rel=0.4)
    with pytest.raises(CheckpointError, match="no trained head"):
        build_text_model(weights, "classifier", imported=imported, reset_head=False)


@pytest.mark.parametrize("imported", [False, True])
def test_a_head_is_kept_only_for_its_own_classes(tmp_path, imported):
    theirs, weights = saved(tmp_path, "roberta", id2label={0: "no", 1: "yes"})

    def kept(**request):
        model = build_text_model(weights, "classifier", imported=imported, **request)
        layers = ("classifier.dense.weight", "classifier.out_proj.weight")
        return [np.array_equal(model.parameters()[name].numpy(), theirs[name]) for name in layers]

    assert kept(classes=["no", "yes"]) == kept() == [True, True]
    assert kept(classes=["yes", "no"]) == kept(num_classes=3) == [True, False]
    with pytest.raises(CheckpointError, match="has 2 classes, and the model has 3"):
        kept(num_classes=3, reset_head=False)


def test_a_tied_head_may_be_stored_under_either_name_or_both(tmp_path):
    theirs, weights = saved(tmp_path, "llama")
    rest = {name: x for name, x in weights.state.items() if name != EMBEDDING}
    rest["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(4, np.float32)
    table = theirs[EMBEDDING]
    for stored, is_tied in [
        ({OUTPUT: table}, True),
        ({EMBEDDING: table, OUTPUT: table.copy()}, True),
        ({EMBEDDING: -table, OUTPUT: table}, False),
    ]:
        model = build_text_model(with_state(weights, rest | stored), "causal", imported=False)
        np.testing.assert_array_equal(model.output_weight.numpy(), table)
        assert (OUTPUT not in model.parameters()) == is_tied
        assert info_of(model).config["tie_word_embeddings"] == is_tied


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize(("family", "kind"), [("bert", "classifier"), ("qwen2", "causal")])
def test_loading_is_strict(tmp_path, family, kind, imported):
    save_tiny(tmp_path, family)
    for changes, fault in [
        ({"num_hidden_layers": 1, "layer_types": None}, "extra"),
        ({"num_hidden_layers": 3, "layer_types": None}, "missing"),
        ({"intermediate_size": 40}, "misshapen"),
    ]:
        with pytest.raises(CheckpointError, match=fault):
            build_text_model(weights_in(tmp_path, **changes), kind, imported=imported)


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("bert", {"hidden_act": "gelu_new"}, "hidden_act=gelu_new"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("roberta", {"is_decoder": True}, "is_decoder=true"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type=linear"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "rope_type=yarn"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window=true"),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
    ],
)
def test_an_option_that_is_not_implemented_is_named(tmp_path, family, changes, named):
    save_tiny(tmp_path, family)
    assert not unsupported_options(weights_in(tmp_path).config)
    kind = "classifier" if "bert" in family else "causal"
    with pytest.raises(CheckpointError, match=f"does not ship .{named}"):
        build_text_model(weights_in(tmp_path, **changes), kind, imported=False)


@pytest.mark.parametrize(
    "changes",
    [
        {"hidden_size": "32"},
        {"num_key_value_heads": 3},
        {"rope_parameters": {"rope_type": "llama3"}},
    ],
)
def test_a_damaged_config_is_named(tmp_path, changes):
    save_tiny(tmp_path, "llama")
    with pytest.raises(CheckpointError, match=r"config\.json is not as"):
        build_text_model(weights_in(tmp_path, **changes), "causal", imported=False)


def test_the_older_spelling_of_the_rope_gives_the_frequencies_of_transformers():
    theirs = tiny_model("llama3")
    config = theirs.config.to_dict()
    scaling = dict(config.pop("rope_parameters"))
    config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    frequencies = DecoderConfig.from_json(config).frequencies
    np.testing.assert_allclose(frequencies, theirs.model.rotary_emb.inv_freq, rtol=1e-6)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_the_limit_of_positions_is_the_last_that_transformers_takes(family):
    theirs = tiny_model(family)
    limit = max_positions(theirs.config.to_dict())
    theirs(torch.full((1, limit), 7))
    with pytest.raises((IndexError, RuntimeError)):
        theirs(torch.full((1, limit + 1), 7))


@pytest.mark.parametrize(("family", "kind"), [("distilbert", "classifier"), ("gpt2", "causal")])
def test_imported_variables_know_their_place_in_the_file(tmp_path, family, kind):
    save_tiny(tmp_path, family, "")
    model = build_text_model(read_weights(str(tmp_path), "auto"), kind, imported=True)
    unknown = {name for name, p in model.parameters().items() if p.provenance is None}
    assert unknown == set(info_of(model).head)


def test_an_import_refuses_what_would_be_silently_wrong(tmp_path):
    save_tiny(tmp_path / "electra", "electra", "ForCausalLM")
    with pytest.raises(CheckpointError, match="looks at later tokens"):
        build_text_model(weights_in(tmp_path / "electra"), "causal", imported=True)
    save_tiny(tmp_path / "xlnet", "xlnet")
    with pytest.raises(CheckpointError, match="padded on the right"):
        build_text_model(weights_in(tmp_path / "xlnet"), "classifier", imported=True)
    save_tiny(tmp_path / "bloom", "bloom")
    model = build_text_model(weights_in(tmp_path / "bloom"), "causal", imported=True)
    with pytest.raises(ConfigError, match="bloom would attend across packed samples"):
        causal_logits(model, IDS, IDS)


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_a_saved_import_needs_no_pytorch(tmp_path, backend, monkeypatch):
    theirs, file = save_tiny(tmp_path, "distilbert"), tmp_path / "imported.safetensors"
    model = build_text_model(weights_in(tmp_path), "classifier", imported=True)
    capture_calls(model)
    write_file(file, model, ["no", "yes"], None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    weights = read_weights(str(file), "auto")
    model = build_text_model(weights, "classifier", imported=True, reset_head=False).eval()
    assert_classifies_alike(model, theirs, backend, has_types=False)
    with pytest.raises(CheckpointError, match="as a classifier of 2 classes, not as a language"):
        build_text_model(weights, "causal", imported=True)


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_the_library_evaluates_adapters_on_their_base_and_misses_none(tmp_path):
    base, folder = save_tiny(tmp_path / "base", "gpt2"), tmp_path / "adapters"
    base.name_or_path = str(tmp_path / "base")
    settings = {"task_type": "CAUSAL_LM", "init_lora_weights": False, "fan_in_fan_out": True}
    theirs = peft.get_peft_model(base, peft.LoraConfig(**settings)).eval()
    theirs.save_pretrained(folder)
    assert json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]
    library = load_library("transformers", "test")
    inputs = {"input_ids": IDS, "token_type_ids": np.zeros_like(IDS)}
    expected = theirs(torch.tensor(IDS)).logits.detach()
    np.testing.assert_allclose(library.logits(folder, inputs), expected, atol=1e-5)
    tensors = load_file(file := folder / "adapter_model.safetensors")
    save_file({name.replace("h.0", "h.7"): x for name, x in tensors.items()}, file)
    with pytest.raises(CheckpointError, match="2 missing"):
        library.logits(folder, inputs)
