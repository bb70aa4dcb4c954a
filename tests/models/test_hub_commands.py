"""From a model of transformers, through the commands, and back."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.numpy import load_file

from tests.models.hub_models import CLASSES, assert_transformers_agrees, save_model, save_photos
from tests.toys import losses
from unitrain.config.loading import load_config
from unitrain.engine.checkpoint import Checkpoints
from unitrain.models import read_weights

pytestmark = pytest.mark.usefixtures("_in_tmp_path")
on_paddle = pytest.mark.only_on("paddle")


@pytest.fixture
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path):
    return *save_photos(tmp_path / "photos"), "data.workers=0"


@pytest.fixture
def without_pytorch(tmp_path):
    """The environment of a process in which PyTorch and its libraries cannot be imported."""
    folder = tmp_path / "site"
    folder.mkdir()
    code = "import sys\nsys.modules.update(torch=None, transformers=None, timm=None)\n"
    (folder / "sitecustomize.py").write_text(code)
    path = os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path}


def settings_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["model.pretrained=a/b"], "auto"),
        (["model.pretrained=a/b", "model=small_cnn"], "small_cnn"),
        (["model.pretrained=a/b", "experiment=flowers_resnet50"], "resnet50"),
        ([], "small_cnn"),
    ],
)
def test_the_weights_choose_the_model_only_if_nothing_else_does(words, name):
    assert load_config(words).config.model.name == name


@on_paddle
@pytest.mark.usefixtures("_checks_in_this_process")
def test_a_headless_model_is_fine_tuned_and_written_back(cli, photos, backend_name):
    save_model("dino", "dinov2", head=False)
    side = f"backend={backend_name}"
    frozen = "model.freeze=[dinov2.embeddings.cls_token]"
    trained = cli("model.pretrained=dino", frozen, *photos, side, "train.epochs=2", "out=run")
    assert "the head is reset" in trained.err
    settings = settings_of("run")
    assert (settings["model"]["name"], settings["optimizer"]["name"]) == ("imported", "adamw")

    assert "it is within" in cli("export", "run=run", "export.format=hf").out
    assert_transformers_agrees("run/model_hf", cli("predict", "run=run", "input=photos", side).out)
    before, after = load_file("dino/model.safetensors"), load_file("run/model_hf/model.safetensors")
    query = "encoder.layer.0.attention.attention.query.weight"
    assert not np.array_equal(after[f"dinov2.{query}"], before[query])
    assert np.array_equal(after["dinov2.embeddings.cls_token"], before["embeddings.cls_token"])


@pytest.mark.slow
@pytest.mark.only_on("mindspore")
def test_an_imported_run_is_resumed_compared_exported_and_continued(cli, photos, backend_name):
    save_model("tiny", "resnet")
    side = f"backend={backend_name}"
    words = "model.pretrained=tiny", *photos, side, "data.size=12", "optimizer.lr=0.01"
    words += ("model.freeze=[resnet.embedder.*]",)
    cli(*words, "out=run", "train.stop_after=1")
    assert "Resuming after step 1" in cli(*words, "out=run").out
    assert settings_of("run")["optimizer"]["name"] == "momentum"
    before, after = load_file("tiny/model.safetensors"), Checkpoints(Path("run")).newest().weights()
    kept = [n for n in before if n.endswith("_mean") and np.array_equal(before[n], after[n])]
    assert kept == ["resnet.embedder.embedder.normalization.running_mean"]
    assert "it is within" in cli("export", "run=run").out
    cli("compare", "run=run", f"a={backend_name}", "b=run/model.onnx")

    cli("eval", "run=run", side, "output=run.json")
    cli("eval", "model.pretrained=run", *photos, side, "output=weights.json")
    first, second = (json.loads(Path(name).read_text()) for name in ("run.json", "weights.json"))
    assert second["loss"] == pytest.approx(first["loss"], abs=1e-5)


@pytest.mark.slow
@on_paddle
def test_an_imported_file_needs_no_pytorch(cli, process, photos, without_pytorch, backend_name):
    save_model("tiny", "vit")
    words = *photos, f"backend={backend_name}", "train.epochs=2", "train.log_every=1", "seed=3"
    cli("import", "model.pretrained=tiny", "model.num_classes=2", "output=net.safetensors")
    cli("model.pretrained=tiny", *words, "out=direct")

    def bare(*words, code=0):
        return process(*words, code=code, env=without_pytorch)

    assert "needs torch and transformers" in bare("model.pretrained=tiny", *words, code=2).err
    words = "model.pretrained=net.safetensors", *words, "out=run"
    bare(*words, "train.stop_after=1")
    assert "Resuming after step 1" in bare(*words).out
    np.testing.assert_allclose(losses(Path("run")), losses(Path("direct")), atol=1e-6)
    assert "it is within" in bare("export", "run=run").out
    bare("compare", "run=run", f"a={backend_name}", "b=run/model.onnx")
    assert "NOT run or checked" in bare("export", "run=run", "export.format=hf").out
    predictions = cli("predict", "run=run", "input=photos", f"backend={backend_name}").out
    assert_transformers_agrees("run/model_hf", predictions)
    assert "imported for images of shape" in bare(*words, "data.size=8", code=2).err


@pytest.mark.slow
@on_paddle
def test_a_model_of_your_own_is_imported_with_its_data(cli, photos, backend_name):
    Path("own_torch_net.py").write_text(
        "from torch import nn\n"
        "def net(num_classes):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, num_classes))\n"
    )
    other = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 7))
    torch.save(other.state_dict(), "seven.pth")
    own = "model._target_=own_torch_net.net", "model.pretrained=seven.pth", "data.size=8"
    assert "so the head is reset" in cli("import", *own, *photos, "output=a.safetensors").err
    side = f"backend={backend_name}"
    cli("model.pretrained=a.safetensors", *photos, side, "train.epochs=3", "out=run")
    assert json.loads(Path("run/summary.json").read_text())["val"]["top1"] == 1
    assert (
        "Neither transformers nor timm" in cli("export", "run=run", "export.format=hf", code=2).err
    )
    cli("export", "run=run", "export.format=safetensors")
    shapes = {name: x.shape for name, x in read_weights("run/model.safetensors").state.items()}
    assert shapes == {"1.weight": (2, 192), "1.bias": (2,)}
    refused = cli("model.pretrained=a.safetensors", *photos, side, "data.size=9", code=2)
    assert "imported for images of shape (3, 8, 8), not (3, 9, 9)" in refused.err


def test_a_pickle_of_a_shipped_model_becomes_a_file_with_its_input(cli, resnet20_state, photos):
    torch.save({name: torch.tensor(x) for name, x in resnet20_state.items()}, "net.pth")
    result = cli(
        "import", "model.pretrained=net.pth", *photos, "data.size=8", "output=a.safetensors"
    )
    assert "The shipped resnet20 needs no import" in result.out
    weights = read_weights("a.safetensors")
    assert (weights.classes, weights.preprocessing.size) == (tuple(CLASSES), (8, 8))
    assert weights.state.keys() == resnet20_state.keys() - {"fc.weight", "fc.bias"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["output=a.safetensors"], "There is no model to import"),
        (["model.pretrained=a/b", "output=a.onnx"], "Give output=NAME.safetensors"),
        (["model._target_=unitrain.models.SmallCNN", "output=a.safetensors"], "what input"),
        (
            ["model._target_=unitrain.models.SmallCNN", "data=sample", "output=a.safetensors"],
            "nothing to import",
        ),
    ],
)
def test_import_says_what_it_lacks(cli, words, message):
    assert message in cli("import", *words, code=2).err
