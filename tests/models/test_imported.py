"""Models of transformers as pretrained weights, up to the point where they are trained."""

import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from tests.models.helpers import images, logits_on_host, weights_of
from tests.models.hub_models import LABELS, SIZE, edit_json, save_model, torch_logits
from unitrain import interop
from unitrain.errors import BackendError, CheckpointError, ConfigError
from unitrain.models import ModelConfig, build_model, read_weights
from unitrain.models.architecture import with_architecture
from unitrain.models.imported import load_by_name

AUTO = ModelConfig("auto")
RESNET18 = {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4, "layer_type": "basic"}


def build(folder, config=AUTO, size=SIZE, **options):
    weights = read_weights(str(folder), config.name)
    options = {"num_classes": len(LABELS), **options}
    return build_model(config, input_shape=(3, size, size), weights=weights, **options)


def test_a_resnet_that_is_shipped_needs_no_pytorch(tmp_path, monkeypatch):
    x = images(2, 3, 32, 32)
    expected = torch_logits(save_model(tmp_path, "resnet", settings=RESNET18), x)
    for name in ("torch", "transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    weights = read_weights(str(tmp_path), "auto")
    assert with_architecture(AUTO, weights).name == "resnet18"
    assert with_architecture(ModelConfig("imported"), weights).name == "imported"
    np.testing.assert_allclose(logits_on_host(weights, x), expected, atol=1e-4)


def test_bare_weights_name_their_model_or_ask_for_one(resnet20_state):
    assert with_architecture(AUTO, weights_of(resnet20_state)).name == "resnet20"
    with pytest.raises(CheckpointError, match="fits no shipped model, and has no config"):
        with_architecture(AUTO, weights_of({"a.weight": np.ones(1)}))
    with pytest.raises(ConfigError, match=r"Give model\.pretrained="):
        with_architecture(AUTO, None)


@pytest.mark.parametrize("model_type", ["resnet", "dinov2"])
def test_another_model_keeps_its_weights_head_and_labels(tmp_path, model_type):
    x = images(2, 3, SIZE, SIZE)
    expected = torch_logits(save_model(tmp_path, model_type, max_shard_size="2KB"), x)
    model = build(tmp_path, classes=LABELS)
    np.testing.assert_allclose(torch_logits(model.to_torch(), x), expected, atol=1e-5)
    assert read_weights(str(tmp_path), "auto").classes == tuple(LABELS)


def test_a_vit_takes_another_image_size_as_transformers_would(tmp_path):
    x = torch.tensor(images(2, 3, 24, 24))
    expected = save_model(tmp_path, "vit")(x, interpolate_pos_encoding=True).logits.detach()
    actual = torch_logits(build(tmp_path, size=24).to_torch(), x.numpy())
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    weights = read_weights(str(tmp_path), "auto")
    with pytest.raises(ConfigError, match=r"(?s)does not take images of shape.*data\.width"):
        build_model(AUTO, num_classes=3, input_shape=(3, 16, 24), weights=weights)


@pytest.mark.parametrize(
    ("head", "options"), [(False, {}), (True, {"num_classes": 5}), (True, {"classes": "xyz"})]
)
def test_a_new_head_depends_only_on_the_seed(tmp_path, caplog, head, options):
    save_model(tmp_path, "vit", head)
    first, again, other = (build(tmp_path, seed=seed, **options).state() for seed in (1, 1, 2))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert [n for n in first if not np.array_equal(first[n], other[n])] == ["classifier.weight"]
    assert "the head is reset" in caplog.text


def test_evaluation_never_gets_a_new_head(tmp_path):
    save_model(tmp_path, "dinov2", head=False)
    with pytest.raises(CheckpointError, match="has no trained head"):
        build(tmp_path, reset_head=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vit.layernorm.bias": None}, r"1 missing: vit\.layernorm\.bias"),
        ({"classifier.bias": None}, r"1 missing: classifier\.bias"),
        ({"vit.layernorm.bias": np.ones(3)}, r"1 misshapen: vit\.layernorm\.bias"),
        ({"vit.spare.weight": np.ones(3)}, r"1 extra: vit\.spare\.weight"),
    ],
)
def test_loading_is_strict(tmp_path, changes, message):
    save_model(tmp_path, "vit")
    state = load_file(tmp_path / "model.safetensors") | changes
    save_file({n: x for n, x in state.items() if x is not None}, tmp_path / "model.safetensors")
    with pytest.raises(CheckpointError, match=message):
        build(tmp_path)


@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json"])
def test_a_repositorys_code_is_not_run(tmp_path, file):
    save_model(tmp_path, "dinov2")
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(tmp_path / file, auto_map={"AutoConfig": "mine.A", "AutoImageProcessor": "mine.B"})
    with pytest.raises(CheckpointError, match="code is never run"):
        build(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_config_cannot_choose_a_kernel(tmp_path):
    save_model(tmp_path, "vit")
    edit_json(tmp_path / "config.json", attn_implementation="no_such_kernel")
    assert build(tmp_path).to_torch().config._attn_implementation == "sdpa"


@pytest.mark.parametrize(
    ("config", "library"),
    [
        ('{"model_type": "dinov2"}', "transformers"),
        ('{"architecture": "convnext_atto", "pretrained_cfg": {}}', "timm"),
    ],
)
def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch, config, library):
    save_file({"a.weight": np.ones(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(config)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(BackendError, match=rf"(?s)needs {library}\..*unitrain\[{library}\]"):
        read_weights(str(tmp_path), "auto")


def tied_network():
    layers = torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 2)
    layers[2].weight = layers[0].weight
    return torch.nn.Sequential(*layers)


def test_weights_load_into_a_pytorch_model_with_counters_and_ties(tmp_path):
    trained = tied_network()
    trained(torch.randn(4, 2))
    torch.save(trained.state_dict(), tmp_path / "own.pth")
    model = interop.from_torch(tied_network())
    load_by_name(model, read_weights(str(tmp_path / "own.pth"), None))
    for name, tensor in model.to_torch().state_dict().items():
        assert torch.equal(tensor, trained.state_dict()[name]), name


def test_weights_load_into_a_transformers_model_under_the_names_of_its_files(tmp_path):
    saved, x = save_model(tmp_path, "vit"), images(2, 3, SIZE, SIZE)
    model = interop.from_torch(type(saved)(saved.config))
    load_by_name(model, read_weights(str(tmp_path), None))
    np.testing.assert_array_equal(torch_logits(model.to_torch(), x), torch_logits(saved, x))
