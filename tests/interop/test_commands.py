"""Native models and custom ops through `model._target_`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unitrain
from tests.network import isolated
from tests.toys import losses, summary_of
from unitrain.cli import main
from unitrain.engine.checkpoint import Checkpoints

ROOT = Path(__file__).parents[2]
SMALL = "data.limit=20", "data.batch_size=10", "data.workers=0", "train.epochs=1"


def run(*words):
    return main([str(word) for word in words])


def process(*words):
    command = isolated([sys.executable, "-m", "unitrain", *words])
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=500)


@pytest.mark.slow
@pytest.mark.parametrize("backend_name", ["paddle"])
def test_paddle_visions_resnet_trains_evaluates_and_exports(backend_name, tmp_path, capsys):
    unitrain.load_backend(backend_name)
    model, out = "model._target_=paddle.vision.models.resnet18", tmp_path / "run"
    assert run(model, *SMALL, "data.channels=3", "mode=eager", f"out={out}") == 0
    summary = summary_of(out)
    assert summary["backend"] == "paddle"
    assert Checkpoints(out).load("last").state["model"]["fc.weight"].shape == (512, 10)

    assert run("eval", f"run={out}") == 2
    assert "Give model._target_=" in capsys.readouterr().err
    assert run("export", f"run={out}", model, "export.format=paddle") == 0
    for source in ([f"run={out}", model], [f"artifact={out}/model_paddle"]):
        assert run("eval", *source, f"output={tmp_path}/val.json") == 0
        loss = json.loads((tmp_path / "val.json").read_text())["loss"]
        assert loss == pytest.approx(summary["val"]["loss"], rel=1e-4)


@pytest.mark.slow
def test_two_processes_train_a_native_model_as_one_does(backend, tmp_path):
    words = f"model._target_=tests.interop.on_{backend.name}.Net", *SMALL, "train.log_every=1"
    assert run(*words, f"out={tmp_path}/one") == 0
    done = process(*words, f"backend={backend.name}", "devices=2", f"out={tmp_path}/two")
    assert done.returncode == 0, done.stderr
    assert summary_of(tmp_path / "two")["processes"] == 2
    np.testing.assert_allclose(losses(tmp_path / "two"), losses(tmp_path / "one"), rtol=1e-4)
    one, two = (Checkpoints(tmp_path / n).load("last").state["model"] for n in ("one", "two"))
    for name in one:
        # The variance of each half is not that of the whole.
        if "variance" not in name:
            np.testing.assert_allclose(two[name], one[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("backend_name", ["paddle"])
@pytest.mark.slow
def test_a_custom_op_is_exported_only_if_its_module_is_named_again(backend_name, tmp_path):
    model = "model._target_=tests.interop.own_ops.GapNet"
    assert run(model, *SMALL, f"backend={backend_name}", f"out={tmp_path}") == 0
    refused = process("export", f"run={tmp_path}")
    assert (refused.returncode, "not registered: tests.gap" in refused.stderr) == (2, True)
    done = process("export", f"run={tmp_path}", model)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "model.onnx").is_file()
