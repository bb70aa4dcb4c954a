"""A user's own code through `_target_`, and that no stored file can name any."""

import json
import shutil
import sys
from pathlib import Path

import onnx
import pytest
import yaml

from tests.toys import records, summary_of

pytestmark = pytest.mark.only_on("paddle")

EXAMPLES = Path(__file__).parents[2] / "examples"
TABULAR = ["--config-dir", EXAMPLES, "--config-name", "tabular", "data.count=400"]
TRAP = {"_target_": "trap.spring"}

PARTS = """
from pathlib import Path
from unitrain import Callback, nn, ops, optim

def probe(num_classes, input_shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(input_shape[1] * input_shape[2], num_classes))

def squared(logits, labels):
    return ops.mse_loss(ops.softmax(logits), ops.one_hot(labels, 10))

def wrong(logits, labels):
    return logits.argmax(1) != labels

def halving(steps_done, steps_per_epoch, total_steps):
    return 0.5 ** (steps_done // steps_per_epoch)

class Sign(optim.Optimizer):
    def update(self, parameter, gradient, lr, decay):
        parameter.assign(parameter - lr * ops.where(gradient > 0, 1.0, -1.0))

class Note(Callback):
    def __init__(self, file):
        self.file = Path(file)

    def on_finish(self, run, summary):
        self.file.write_text(str(summary["steps"]))
"""
RECIPE = """
model: {_target_: parts.probe}
optimizer: {_target_: parts.Sign, lr: 0.002}
schedule: {_target_: parts.halving, _partial_: true}
task:
  _target_: unitrain.Classification
  loss: {_target_: parts.squared, _partial_: true}
  metrics:
    wrong: {_target_: parts.wrong, _partial_: true}
data: {limit: 320, batch_size: 32}
train: {epochs: 2}
"""


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("parts", "tabular"):
        sys.modules.pop(name, None)


def test_every_part_of_a_classifier_can_be_the_users(cli, backend_name):
    Path("parts.py").write_text(PARTS)
    Path("mine.yaml").write_text(RECIPE)
    words = ["-cd", ".", "-cn", "mine", f"backend={backend_name}", "out=run"]
    words += ["callbacks.note._target_=parts.Note", "callbacks.note.file=steps.txt"]
    banner = cli(*words, "train.stop_after=3").out.splitlines()[:4]
    assert banner[0].startswith("model: parts.probe, ")
    assert banner[1].startswith("classes: 10 (T-shirt/top, Trouser, ")
    assert banner[2:] == [f"{split}: 320 samples, from data=sample" for split in ("train", "val")]
    assert "optimizer.lr" in cli(*words, "optimizer.lr=0.1", code=2).err
    assert "Resuming after step 3" in cli(*words).out
    val = summary_of(Path("run"))["val"]
    assert val["top1"] == pytest.approx(1 - val["wrong"])
    assert val["top1"] > 0.5
    assert val["loss"] < 0.09, "that of guessing evenly; cross entropy would be far above it"
    assert [line["lr"] for line in records(Path("run"), "lr")] == [0.002, 0.001]
    assert Path("steps.txt").read_text() == "20"
    plain = cli("eval", "run=run", f"backend={backend_name}")
    assert f"top1 {val['top1']:.4f}" in plain.out
    assert "was trained on squared" in plain.err


def test_another_task_is_trained_evaluated_and_exported(cli, backend_name):
    cli(*TABULAR, f"backend={backend_name}", "out=run", "train.epochs=2", "data.workers=1")
    assert (
        "data source.count"
        in cli(
            *TABULAR,
            "data.count=500",
            f"backend={backend_name}",
            "out=run",
            "train.epochs=2",
            code=2,
        ).err
    )
    cli("export", *TABULAR, "run=run", "output=rent.onnx")
    for source in ("run=run", "artifact=rent.onnx"):
        cli("eval", *TABULAR, f"backend={backend_name}", source, "output=val.json")
        val = json.loads(Path("val.json").read_text())
        assert val == pytest.approx(summary_of(Path("run"))["val"], rel=1e-4)
    assert "task._target_=" in cli("eval", "run=run", f"backend={backend_name}", code=2).err


def test_a_stored_file_never_names_code(cli, backend_name):
    Path("trap.py").write_text("open('sprung', 'w').close()\nspring = lambda: None")
    backend = f"backend={backend_name}"
    Path("parts.py").write_text(PARTS)
    cli(backend, "out=run", "model._target_=parts.probe", "data.limit=64", "train.epochs=1")
    shutil.copy("trap.py", "run")
    image = Path("grey.pgm")
    image.write_bytes(b"P5 2 2 255 abcd")
    traps = dict.fromkeys(("model", "data", "task", "optimizer", "schedule"), TRAP)
    traps["callbacks"] = {"one": TRAP}
    hidden = "${oc.create:{_target_:trap.spring}}"

    for settings in (traps, {**traps, "data": hidden}):
        Path("run/config.yaml").write_text(yaml.safe_dump(settings))
        assert "never taken from a stored file" in cli("eval", backend, "run=run", code=2).err
    cli("eval", backend, "run=run", "data=sample", "data.limit=10")
    cli("predict", backend, "run=run", f"input={image}")
    cli("export", "run=run", "output=model.onnx")

    model = onnx.load("model.onnx")
    (entry,) = (entry for entry in model.metadata_props if entry.key == "unitrain")
    entry.value = json.dumps({**json.loads(entry.value), **TRAP, "settings": traps})
    onnx.save(model, "model.onnx")
    cli("eval", "artifact=model.onnx", code=2)
    cli("predict", "artifact=model.onnx", f"input={image}")
    assert not Path("sprung").exists()

    cli(backend, "model._target_=trap.spring", code=2)
    assert Path("sprung").exists()
    del sys.modules["trap"]


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_cross_entropy_by_name_is_no_other_loss(cli, backend_name):
    loss = "task.loss._target_=unitrain.ops.cross_entropy task.loss._partial_=true"
    common = f"backend={backend_name}", "mode=eager"
    small = "data.limit=10 data.batch_size=10 train.epochs=1 out=run"
    cli("task._target_=unitrain.Classification", *loss.split(), *small.split(), *common)
    assert "was trained on" not in cli("eval", "run=run", *common).err
