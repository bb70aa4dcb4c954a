"""Checkpoints name frozen pretrained weights, and hold all else."""

import json
import shutil
import tracemalloc

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import unitrain
from tests.toys import (
    AfterStep,
    assert_same_run,
    blobs,
    on_base,
    trainer_for,
    two_layers,
    write_base,
)
from unitrain import Classification, nn
from unitrain.engine import checkpoint as checkpoint_module
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import CheckpointError
from unitrain.models import read_weights
from unitrain.train import CheckpointConfig, TrainConfig

pytestmark = pytest.mark.only_on("paddle")
FROZEN = {"model/1.weight", "model/1.bias"}
PRETRAINED = two_layers().init(5).state()


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(checkpoint_module, "LAZY_STATE", 0)
    monkeypatch.setattr(checkpoint_module, "LAZY_WEIGHTS", 0)


@pytest.fixture
def base(tmp_path):
    return write_base(tmp_path / "base")


@pytest.fixture
def fit(backend, tmp_path):
    def fit(model, out="run", stop_after=None, ema=None, epochs=2, **settings):
        train = TrainConfig(epochs=epochs, stop_after=stop_after, ema=ema, log_every=1)
        trainer = trainer_for(backend, tmp_path / out, model, train=train, **settings)
        trainer.fit(blobs(24), blobs(8, 1), batch_size=8, workers=0)
        return trainer

    return fit


def held(run):
    files = Checkpoints(run)
    return safetensors.numpy.load_file(files.path(files.steps()[-1])).keys()


def first_weight(run, base=None):
    return np.asarray(Checkpoints(run, base).load("last").weights()["1.weight"])


def test_the_base_stays_out_and_the_checkpoint_gives_the_whole_model(fit, base):
    trainer = fit(on_base(base), ema=0.9)
    assert not any(key.endswith(("/1.weight", "/1.bias")) for key in held(trainer.out))
    checkpoint = Checkpoints(trainer.out).load("last")
    for name, array in trainer.model.state().items():
        np.testing.assert_array_equal(checkpoint.weights(ema=False)[name], array)
    np.testing.assert_array_equal(checkpoint.weights(ema=True)["1.bias"], PRETRAINED["1.bias"])
    shutil.rmtree(base)
    exported = trainer.evaluate(blobs(8, 1), batch_size=8, workers=0, weights="export")
    assert exported["loss"] == pytest.approx(checkpoint.progress.best_val["loss"])


def test_a_run_resumes_from_a_base_that_has_moved(fit, base, tmp_path):
    whole = fit(on_base(base), "whole", ema=0.9).out
    fit(on_base(shutil.copytree(base, tmp_path / "old")), stop_after=2, ema=0.9)
    moved = (tmp_path / "old").rename(tmp_path / "new")
    run = fit(on_base(moved), ema=0.9).out
    assert not FROZEN & held(run)
    assert_same_run(whole, run)


def test_a_missing_base_is_named_and_can_be_given_again(fit, base, tmp_path):
    run = fit(on_base(base), epochs=1).out
    moved = str(base.rename(tmp_path / "moved"))
    with pytest.raises(CheckpointError, match=rf"from {base}, which is not there.\n.*point.base="):
        Checkpoints(run).load("last").frozen_model()
    np.testing.assert_array_equal(first_weight(run, moved), PRETRAINED["1.weight"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1.weight": -PRETRAINED["1.weight"]}, "1.weight has other values"),
        ({"1.weight": PRETRAINED["1.weight"].reshape(24, 16)}, r"is float32 \(24, 16\), not"),
        ({"1.weight": None}, "has no 1.weight"),
    ],
)
def test_a_changed_base_is_refused(fit, base, change, message):
    run = fit(on_base(base), epochs=1).out
    changed = {name: x for name, x in (PRETRAINED | change).items() if x is not None}
    safetensors.numpy.save_file(changed, base / "model.safetensors")
    with pytest.raises(CheckpointError, match=message):
        first_weight(run)


def test_self_contained_can_be_switched_on_and_off_in_a_run(fit, base, tmp_path):
    inside = CheckpointConfig(self_contained=True)
    fit(on_base(base), stop_after=1, ema=0.9)
    run = fit(on_base(base), stop_after=2, ema=0.9, checkpoint=inside).out
    assert {key for key in held(run) if key.endswith(("/1.weight", "/1.bias"))} == FROZEN
    moved = base.rename(tmp_path / "moved")
    np.testing.assert_array_equal(first_weight(run), PRETRAINED["1.weight"])
    assert not FROZEN & held(fit(on_base(moved), ema=0.9).out)


def test_what_was_trained_before_it_was_frozen_stays_inside(fit, base):
    def resumable():
        model = on_base(base)
        model[1].weight.trainable = True
        return model

    freeze = AfterStep(lambda run: setattr(run.trainer.model[1].weight, "trainable", False))
    trained = fit(resumable(), stop_after=2, callbacks=[freeze]).model[1].weight.numpy()
    run = fit(resumable()).out
    assert FROZEN & held(run) == {"model/1.weight"}
    assert not np.array_equal(trained, PRETRAINED["1.weight"])
    np.testing.assert_array_equal(first_weight(run), trained)


def test_a_frozen_parameter_that_a_callback_changes_stays_inside(backend, fit, base):
    model = on_base(base)
    move_bias = unitrain.compile(lambda: model[1].bias.assign(model[1].bias + 1), backend)
    # The compiled function is not traced again, so nothing sees its later writes.
    move_bias()
    model.load_state(read_weights(str(base), None).state)
    change = AfterStep(lambda run: (move_bias(), model[1].weight.set(np.zeros((16, 24)))))
    assert held(fit(model, epochs=1, callbacks=[change]).out) >= FROZEN


def test_a_run_from_a_run_names_the_first_source_with_its_casts(fit, base):
    first = fit(on_base(base), "first", epochs=1).out
    model = on_base(base)
    model.load_state(Checkpoints(first).load("last").weights())
    for dtype in ("bfloat16", "float32"):
        model[1].weight.convert(dtype)
    run = fit(model, epochs=1).out
    shutil.rmtree(first)
    assert not FROZEN & held(run)
    rounded = PRETRAINED["1.weight"].astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(first_weight(run), rounded, strict=True)


def test_a_base_from_the_hub_is_fetched_again_at_its_commit(fit, tmp_path, monkeypatch):
    commits = {"a" * 40: 5, "b" * 40: 6}
    newest = ["a" * 40]

    def download(model_id, name, revision):
        commit = revision or newest[0]
        if not (folder := tmp_path / "hub" / commit).exists():
            write_base(folder, commits[commit])
        if not (folder / name).exists():
            raise huggingface_hub.errors.EntryNotFoundError(name)
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    run = fit(on_base("hf://owner/name"), epochs=1).out
    shutil.rmtree(tmp_path / "hub")
    newest[0] = "b" * 40
    np.testing.assert_array_equal(first_weight(run), PRETRAINED["1.weight"])


def test_weights_that_were_read_whole_stay_inside(fit):
    model = two_layers()
    model.load_state(PRETRAINED)
    model[1].weight.trainable = False
    assert held(fit(model, epochs=1).out) >= FROZEN


def test_saving_and_loading_hold_a_few_tensors_at_a_time(fit):
    peaks, width = [], 512

    def trace_the_save(run):
        if run.progress.step == run.total_steps:
            tracemalloc.start()

    watcher = AfterStep(trace_the_save)
    watcher.on_save = lambda run, path: peaks.append(tracemalloc.get_traced_memory()[1])
    wide = [nn.Linear(width, width) for _ in range(8)]
    model = nn.Sequential(nn.Flatten(), nn.Linear(24, width), *wide, nn.Linear(width, 3))
    try:
        checkpoint = Checkpoints(fit(model, epochs=1, callbacks=[watcher]).out).load("last")
        model.load_state(checkpoint.weights())
        peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    # The state is 24 such tensors.
    assert width * width * 4 < max(peaks) < 5 * width * width * 4


def test_a_tokenizer_is_kept_whole_but_shown_only_as_a_digest(fit):
    class WithTokenizer(Classification):
        def describe(self):
            return {**super().describe(), "tokenizer": {"tokenizer.json": text}}

    text = "词\n" * 50_000
    run = fit(two_layers(), stop_after=1, task=WithTokenizer()).out
    assert Checkpoints(run).load("last").task["tokenizer"] == {"tokenizer.json": text}
    recipe = json.loads((run / "checkpoints" / "recipe.json").read_text())
    assert len(recipe["task.tokenizer.tokenizer.json"]) < 30
    fit(two_layers(), stop_after=2, task=WithTokenizer())
    text += "!"
    with pytest.raises(CheckpointError, match=r"tokenizer.json: text \w+ there, text \w+ now"):
        fit(two_layers(), task=WithTokenizer())
