"""`python -m unitrain backend=...`, and what can be done with its run folder."""

import contextlib
import fcntl
import json
import os
import pty
import re
import shutil
import struct
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.toys import folder_content, records, summary_of
from unitrain.data import DataConfig, load_data
from unitrain.engine.checkpoint import Checkpoints

pytestmark = pytest.mark.slow_on("mindspore")


@pytest.fixture(scope="module")
def first_run(process, backend_name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("花卉 (v2),a=b")
    result = process(f"backend={backend_name}", cwd=folder)
    (run,) = folder.glob("runs/*")
    return run, result


@pytest.fixture
def run(first_run, tmp_path):
    return Path(shutil.copytree(first_run[0], tmp_path / "模型 (1),a=b"))


def test_it_learns_and_prints_only_its_own_lines(first_run, backend_name):
    run, result = first_run
    summary = summary_of(run)
    assert summary["val"]["top1"] >= 0.8
    assert (summary["backend"], summary["steps"]) == (backend_name, 270)
    assert (summary["val"]["count"], summary["classes"][9]) == (1000, "Ankle boot")
    # This one line depends on how busy the machine is. tests/monitor checks when it is due.
    assert re.fullmatch(r"(warning: The loader starves the device: .*\n)?", result.err)
    starts = "model:|classes:|train:|val:|Training|epoch|Finished|best"
    assert all(re.match(starts, line) for line in result.out.splitlines())
    assert [path.name for path in run.parents[1].iterdir()] == ["runs"]


@pytest.mark.slow_on("paddle", mode="eager")
def test_eval_gives_the_logged_result_at_any_batch_size(cli, run, backend_name, mode):
    words = "eval", f"run={run}", f"backend={backend_name}", f"mode={mode}"
    cli(*words, "data.batch_size=48", "output=val.json")
    val, logged = json.loads(Path("val.json").read_text()), summary_of(run)["val"]
    assert val == {**logged, "loss": pytest.approx(logged["loss"], rel=1e-5)}


@pytest.mark.only_on("paddle")
def test_a_checkpoint_file_serves_as_weights_away_from_its_run(cli, run, backend_name):
    summary = summary_of(run)
    shutil.copy(Checkpoints(run).path(summary["best_step"]), "best.safetensors")
    words = "model.pretrained=best.safetensors", "data=sample", f"backend={backend_name}"
    said = cli("eval", *words, "output=val.json").err
    assert said == "The architecture of best.safetensors is model=small_cnn.\n"
    assert json.loads(Path("val.json").read_text())["top1"] == summary["val"]["top1"]


@pytest.mark.only_on("paddle")
def test_eval_refuses_another_image_size(cli, run, backend_name):
    words = f"run={run}", f"backend={backend_name}", "data.size=32"
    assert "(1, 28, 28)" in cli("eval", *words, code=2).err


@pytest.mark.only_on("paddle")
def test_the_onnx_export_gives_the_logged_accuracy(cli, run):
    assert "within" in cli("export", f"run={run}", "export.format=onnx").out
    val = load_data(DataConfig(), seed=0).val
    samples = [val[index] for index in range(len(val))]
    session = onnxruntime.InferenceSession(run / "model.onnx")
    (logits,) = session.run(["logits"], {"image": np.stack([s["image"] for s in samples])})
    assert (
        np.mean(logits.argmax(1) == [s["label"] for s in samples]) == summary_of(run)["val"]["top1"]
    )
    (metadata,) = onnx.load(run / "model.onnx").metadata_props
    assert json.loads(metadata.value)["classes"] == summary_of(run)["classes"]


@pytest.mark.only_on("paddle")
def test_it_exports_to_mindir_whichever_backend_trained_it(cli, run):
    before = set(folder_content(run))
    cli("export", f"run={run}", "export.format=mindir")
    assert set(folder_content(run)) - before == {Path("model.mindir")}


@pytest.mark.only_on("paddle")
def test_an_export_with_another_class_count_is_refused(cli, run):
    assert "has 10" in cli("export", f"run={run}", "model.num_classes=1000", code=2).err
    words = f"model.pretrained={run}", "model.num_classes=1000"
    assert "has 10 classes" in cli("export", *words, code=2).err
    assert not list(Path().rglob("*.onnx"))


@pytest.mark.only_on("paddle")
def test_the_same_command_finds_it_finished_and_another_is_refused(cli, run, backend_name):
    before = folder_content(run)
    words = f"backend={backend_name}", f"out={run}"
    assert "data.limit: unset there, 640 now" in cli(*words, "data.limit=640", code=2).err
    assert "model.name" in cli(*words, "model=resnet20", code=2).err
    assert folder_content(run) == before
    assert "Finished after step 270" in cli(*words).out
    assert folder_content(run) == before


@pytest.mark.only_on("paddle")
def test_it_can_seed_a_longer_run(cli, run, backend_name):
    cli(f"backend={backend_name}", f"model.pretrained={run}", "out=longer", "train.stop_after=1")
    assert records(Path("longer"), "loss")[0]["loss"] < 0.6 < records(run, "loss")[0]["loss"]


def test_a_diverging_run_stops_with_a_remedy(cli, backend_name):
    result = cli(f"backend={backend_name}", "optimizer.lr=1e30", code=1)
    assert re.search("The loss is (nan|inf) at step [23]", result.err)
    assert "optimizer.lr" in result.err


@pytest.mark.only_on("paddle")
@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_loss_speed_and_time_left(backend_name):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "unitrain", f"backend={backend_name}", "train.stop_after=50"]
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as job:
        os.close(terminal)
        # Reading a terminal whose other end has closed raises.
        with contextlib.suppress(OSError):
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    assert job.returncode == 0
    bar = rb"\r +\d+%\|.*\| epoch 1/5  step \d+/270  loss [\d.]+  [\d.]+ images/s  [\d:]+ left"
    assert re.search(bar, shown)
