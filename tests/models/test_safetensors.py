import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.models.helpers import (
    assert_same_state,
    images,
    logits_on_host,
    transformers_vit_logits,
    transformers_vit_state,
)
from unitrain.data import Preprocessing
from unitrain.errors import CheckpointError
from unitrain.models import read_weights

TIMM_CONFIG = {
    "architecture": "resnet18",
    "label_names": ["cat", "dog"],
    "pretrained_cfg": {
        "input_size": [3, 160, 192],
        "interpolation": "bicubic",
        "crop_pct": 0.9,
        "mean": [0.1, 0.2, 0.3],
        "std": [0.4, 0.5, 0.6],
    },
}
VIT_CONFIG = {"model_type": "vit", "hidden_size": 192, "num_attention_heads": 3}
HEAD = {"fc.weight": np.ones((2, 4), np.float32), "fc.bias": np.ones(2, np.float32)}


def save(folder, state=HEAD, **json_files):
    save_file(state, folder / "model.safetensors")
    for name, content in json_files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return str(folder)


@pytest.mark.parametrize("ending", ["", "/model.safetensors"])
def test_timm_config_gives_preprocessing_and_classes(tmp_path, ending):
    weights = read_weights(save(tmp_path, config=TIMM_CONFIG) + ending)
    expected = Preprocessing((160, 192), 3, (0.1, 0.2, 0.3), (0.4, 0.5, 0.6), "bicubic", 0.9)
    assert (weights.preprocessing, weights.classes) == (expected, ("cat", "dog"))


def test_transformers_vit_gives_the_logits_of_an_independent_one(tmp_path):
    state, x = transformers_vit_state(192, 12, num_classes=2, patches=6), images(2, 3, 32, 48)
    config = VIT_CONFIG | {"id2label": {"1": "dog", "0": "cat"}}
    processor = {"size": {"height": 32, "width": 48}, "resample": 3}

    weights = read_weights(save(tmp_path, state, config=config, preprocessor_config=processor))

    expected = [transformers_vit_logits(state, image, heads=3, depth=12) for image in x]
    np.testing.assert_allclose(logits_on_host(weights, x), expected, atol=1e-4)
    assert weights.classes == ("cat", "dog")
    half = (0.5, 0.5, 0.5)
    assert weights.preprocessing == Preprocessing((32, 48), 3, half, half, "bicubic", 1, "squash")


def test_a_processor_that_does_not_rescale_gets_statistics_that_undo_ours(tmp_path):
    processor = {"do_rescale": False, "image_mean": [51, 51, 51], "image_std": [255, 255, 255]}
    source = save(tmp_path, config=VIT_CONFIG, preprocessor_config=processor)
    preprocessing = read_weights(source).preprocessing
    assert (preprocessing.mean, preprocessing.std) == ((0.2, 0.2, 0.2), (1, 1, 1))


def test_placeholder_labels_are_no_class_names(tmp_path):
    config = VIT_CONFIG | {"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}
    assert read_weights(save(tmp_path, config=config)).classes is None


def test_a_bare_resnet_gets_imagenet_preprocessing_and_a_note(tmp_path, caplog):
    stem = {"conv1.weight": images(64, 3, 7, 7)}
    weights = read_weights(save(tmp_path, stem | {"bn1.num_batches_tracked": np.array(7)}))
    assert_same_state(weights.state, stem)
    assert (weights.preprocessing.size, weights.preprocessing.crop_fraction) == ((224, 224), 0.875)
    assert "Assuming that of ImageNet ResNets" in caplog.text


def test_another_bare_model_gets_no_preprocessing_and_a_warning(tmp_path, caplog):
    assert read_weights(save(tmp_path)).preprocessing is None
    assert "names no preprocessing. Set data.size" in caplog.text


@pytest.mark.parametrize(
    ("kind", "content"), [("BF16", b"\xc0\x3f\x00\xc0"), ("F16", b"\x00\x3e\x00\xc0")]
)
def test_half_precision_is_read(tmp_path, kind, content, backend):
    """With a framework loaded, since that may bring its own bfloat16."""
    header = json.dumps({"a.weight": {"dtype": kind, "shape": [2], "data_offsets": [0, 4]}})
    path = tmp_path / "half.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + content)
    assert read_weights(str(path)).state["a.weight"].tolist() == [1.5, -2]


def timm_config(**settings):
    return TIMM_CONFIG | {"pretrained_cfg": TIMM_CONFIG["pretrained_cfg"] | settings}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (TIMM_CONFIG | {"architecture": "tf_mobilenetv3_large_100"}, "architecture=tf_mobilenet"),
        (TIMM_CONFIG | {"label_names": ["cat"]}, "has 2 classes, but its config names 1"),
        (TIMM_CONFIG | {"pretrained_cfg": {}}, "input_size"),
        (VIT_CONFIG | {"num_attention_heads": 6}, "num_attention_heads=6"),
        (VIT_CONFIG | {"hidden_act": "relu"}, "hidden_act=relu"),
        (VIT_CONFIG | {"layer_norm_eps": 1e-3}, "layer_norm_eps=0.001"),
        ({"model_type": "beit"}, "model_type=beit"),
        ({"model_type": "llama", "rope_scaling": {"type": "yarn"}}, "rope_type=yarn"),
        ([1, 2], r"config\.json is not as timm or transformers writes it: .*no JSON object"),
        (timm_config(crop_pct=float("nan")), "crop_pct takes finite numbers, not NaN"),
        (timm_config(input_size=[3.0, 8, 8]), "input_size takes whole numbers"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(tmp_path, config, message):
    with pytest.raises(CheckpointError, match=message):
        read_weights(save(tmp_path, config=config))


@pytest.mark.parametrize("array", [np.array([np.nan]), np.ones(1, np.int8)])
def test_diverged_or_quantised_weights_are_refused(tmp_path, array):
    with pytest.raises(CheckpointError, match=r"a\.weight does not consist of finite"):
        read_weights(save(tmp_path, {"a.weight": array}))


def test_a_folder_must_leave_no_choice_of_file(tmp_path):
    save_file(HEAD, tmp_path / "first.safetensors")
    assert_same_state(read_weights(str(tmp_path)).state, HEAD)
    save_file(HEAD, tmp_path / "second.safetensors")
    with pytest.raises(CheckpointError, match=r"has 2 \.safetensors files"):
        read_weights(str(tmp_path))
