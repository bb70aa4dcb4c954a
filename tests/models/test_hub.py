import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest

import unitrain
from tests.models.helpers import images, pretrained_model
from unitrain.errors import CheckpointError
from unitrain.models import read_weights


@pytest.fixture
def asked_for(monkeypatch, tmp_path):
    """The ids that are sent to a hub which has no models, from a folder with `runs` in it."""
    ids = []

    def download(model_id, filename, revision):
        ids.append(model_id)
        raise OSError("404 Not Found\nand many lines of advice")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    return ids


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
@pytest.mark.slow_on("mindspore")
def test_timm_resnets_give_pytorchs_logits(backend, test_data, name):
    weights = read_weights(f"timm/{name}.a1_in1k")
    model = unitrain.compile(pretrained_model(weights, (3, 224, 224)), backend)
    expected = np.load(test_data / "reference" / f"{name}.a1_in1k.logits.npy")
    np.testing.assert_allclose(model(images(2, 3, 224, 224)).numpy(), expected, rtol=0, atol=1e-3)
    assert weights.preprocessing.interpolation == "bicubic"
    assert weights.preprocessing.crop_fraction == 0.95


@pytest.mark.parametrize(
    "source", ["runs/frist", "wieghts/best.ckpt", "./a/b", "/no/such", "a/b/c", "resnet18", "~/x"]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(asked_for, source):
    with pytest.raises(CheckpointError, match="do not exist"):
        read_weights(source)
    assert asked_for == []


@pytest.mark.parametrize("source", ["owner/name", "hf://runs/name"])
def test_an_unknown_id_says_that_both_places_were_tried(asked_for, source):
    with pytest.raises(CheckpointError, match=r"no file or folder here, and the Hugging Face") as e:
        read_weights(source)
    assert asked_for == [source.removeprefix("hf://")]
    assert e.value.cause.endswith("404 Not Found")


def test_without_the_client_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(CheckpointError, match=r"unitrain\[hub\]"):
        read_weights("owner/name")


def test_importing_the_models_loads_no_framework_and_no_hub_client():
    code = "import sys, unitrain.models; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"huggingface_hub", "mindspore", "paddle"} & set(loaded)
