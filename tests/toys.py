"""A problem and a model small enough to train in a blink, and readers for run folders."""

import json
import os
from pathlib import Path

import numpy as np
import safetensors.numpy

from unitrain import Callback, Classification, Trainer, nn, optim
from unitrain.engine.checkpoint import Checkpoints
from unitrain.models import read_weights
from unitrain.ops.primitive import PRIMITIVES


def blobs(count, seed=0):
    """Three classes of 1x4x6 images; the class says which row is bright."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = rng.normal(0, 0.5, (count, 1, 4, 6)).astype(np.float32)
    images[np.arange(count), 0, labels] += 1.5
    return list(zip(images, labels.tolist(), strict=True))


def tiny_cnn(dropout=0.25):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(96, 3),
    )


def linear_model():
    return nn.Sequential(nn.Flatten(), nn.Linear(24, 3))


def trainer_for(backend, out, model=None, optimizer=None, **settings):
    optimizer = optimizer or optim.AdamW(lr=0.01)
    return Trainer(model or tiny_cnn(), optimizer, backend=backend, out=out, quiet=True, **settings)


class AfterStep(Callback):
    def __init__(self, action):
        self.action = action

    def on_step(self, run):
        self.action(run)


def scripted(scores):
    """Return a task whose validations have these accuracies, one after the other."""
    remaining = iter(scores)

    class Scripted(Classification):
        def metrics(self, tallies):
            return {"top1": next(remaining)}

    return Scripted()


def records(run, key):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if key in line]


def losses(run):
    return [line["loss"] for line in records(run, "loss")]


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def saved_steps(run):
    return Checkpoints(run).steps()


def folder_content(run):
    return {p.relative_to(run): p.read_bytes() for p in run.rglob("*") if p.is_file()}


def arrays_of(state):
    return {
        kind: {name: np.asarray(x) for name, x in named.items()} for kind, named in state.items()
    }


def assert_same_run(first, second):
    assert (first / "metrics.jsonl").read_text() == (second / "metrics.jsonl").read_text()
    for which in ("last", "best"):
        one, other = (Checkpoints(run).load(which) for run in (first, second))
        assert one.progress.step == other.progress.step
        np.testing.assert_equal(*(arrays_of(each.state) for each in (one, other)))


# These are in a graph only while its sizes are free. tests/core/test_free_sizes.py runs them.
FREE_SIZE_OPS = {"size", "arange", "free_reshape", "axis_size", "range", "reshape_to"}


def python_path_with_tests():
    """For a child process. The rest is kept, since it may hold another version of a framework."""
    return os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]))


def fake_framework(site, name, version):
    """Write a package that states its version as the real one does, and cannot be imported."""
    file, key = {
        "mindspore": ("version.py", "__version__"),
        "paddle": ("version/__init__.py", "full_version    "),
    }[name]
    (site / name / file).parent.mkdir(parents=True)
    (site / name / file).write_text(f"{key} = '{version}'\n")
    (site / name / "__init__.py").write_text("raise AssertionError('imported')\n")
    return site / name


# Only some targets have these. Their tests are those of the fused kernels and of the flat step.
OPTIONAL_OPS = {name for name, op in PRIMITIVES.items() if op.is_optional}
# No card has these. They serve the backward passes that are written out on a CPU.
BACKWARD_OPS = {"transposed_matmul", "add_rows", "gradient_only"}


def two_layers():
    return nn.Sequential(nn.Flatten(), nn.Linear(24, 16), nn.ReLU(), nn.Linear(16, 3))


def write_base(folder, seed=5):
    """Write pretrained weights for `two_layers`, in a folder that passes for a text model's."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text('{"model_type": "toy", "vocab_size": 3}')
    safetensors.numpy.save_file(two_layers().init(seed).state(), folder / "model.safetensors")
    return folder


def on_base(source):
    """Return `two_layers` with its pretrained weights, of which the first layer's are frozen."""
    model = two_layers()
    model.load_state(read_weights(str(source), None).state)
    for parameter in model[1].parameters().values():
        parameter.trainable = False
    return model


class CountingTokens(Classification):
    """Takes each row of an image for a token."""

    def count_tokens(self, batch):
        return batch["image"].shape[0] * batch["image"].shape[2]
