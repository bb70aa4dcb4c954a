"""The commands on PyTorch, as on any other backend."""

import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cloud.test_requests import GPU, RUN
from tests.distributed.test_hosts import on_both
from tests.distributed.test_launch import CRAWL, RECIPE
from tests.toys import losses, records, saved_steps, summary_of
from unitrain.backend import Device
from unitrain.cli.commands import doctor
from unitrain.doctor import frameworks
from unitrain.engine.checkpoint import Checkpoints

WORDS = [*RECIPE, "backend=torch", "optimizer=adamw", "optimizer.lr=0.001"]


@pytest.mark.slow
def test_two_torchrun_processes_match_one(cli, launch):
    cli(*WORDS, "out=one", "train.stop_after=5")
    output = launch(*WORDS, "out=two", "train.stop_after=5", "devices=2").finish()
    assert "torch on cpu x 2, 2 x 10 steps" in output
    np.testing.assert_allclose(losses(Path("two")), losses(Path("one")), atol=1e-4)


@pytest.mark.slow
def test_two_hosts_stop_at_a_signal_and_match_one_process(cli, launch, hosts):
    running = on_both(launch, hosts, *WORDS, CRAWL)
    running[0].wait_for("step 3/20")
    running[1].process.terminate()
    for each in running:
        each.finish(143)
    run = Path("disk0")
    assert saved_steps(run)[-1] == records(run, "loss")[-1]["step"] < 20
    cli(*WORDS, "out=one", "train.stop_after=3")
    np.testing.assert_allclose(losses(run)[:3], losses(Path("one")), atol=1e-4)


@pytest.mark.slow
def test_a_run_goes_from_torch_to_mindspore_to_paddle_mid_epoch(cli, process):
    recipe = "optimizer=adamw", "train.ema=0.99", "data.augment.flip=0.5", "train.log_every=1"
    recipe += "data.limit=480", "data.batch_size=16"
    cli(*recipe, "backend=torch", "out=whole", "train.stop_after=12")
    cli(*recipe, "backend=torch", "out=moved", "train.stop_after=6")
    for backend, step in (("mindspore", 9), ("paddle", 12)):
        process(*recipe, f"backend={backend}", "out=moved", f"train.stop_after={step}")
        assert summary_of(Path("moved"))["backend"] == backend

    whole, moved = Path("whole"), Path("moved")
    np.testing.assert_allclose(losses(moved), losses(whole), rtol=0, atol=1e-3)
    averages = [Checkpoints(run).load("last").state["ema"] for run in (whole, moved)]
    for name, average in averages[0].items():
        np.testing.assert_allclose(averages[1][name], average, rtol=0, atol=1e-3)


@pytest.mark.slow
def test_a_run_is_compared_with_another_backend_and_exported_in_its_format(cli):
    cli(*WORDS, "out=run", "train.stop_after=3")
    assert "The sides agree" in cli("compare", "run=run", "a=torch", "b=paddle").out
    assert "it is within" in cli("export", "run=run", "backend=torch", "export.format=paddle").out


def test_a_job_takes_a_pytorch_image_if_the_backend_is_named(cli):
    image = "job.engine_version=pytorch_2.7.1-cuda_12.6-py_3.11-ubuntu_22.04-x86_64"
    words = "job", "submit", "--dry-run", *RUN, GPU, image, "job.engine=PyTorch"
    assert "warning" not in cli(*words, "backend=torch").err
    assert "Or set backend=torch." in cli(*words, code=2).err


@pytest.mark.parametrize(
    ("missing", "name", "kind", "checked"),
    [
        ((), None, "cpu", ["mindspore", "paddle"]),
        (("torch",), None, "cpu", ["mindspore", "paddle"]),
        (("torch",), "torch", "cpu", ["torch"]),
        (("mindspore", "paddle"), None, "cpu", ["torch"]),
        (("mindspore",), None, "ascend", ["mindspore"]),
    ],
)
def test_doctor_checks_torch_if_a_training_would_use_it(monkeypatch, missing, name, kind, checked):
    for framework in missing:
        monkeypatch.setitem(sys.modules, framework, None)
    assert doctor._backends(name, Device(kind)) == checked


def test_an_unsupported_pytorch_is_no_fault_until_it_is_named(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text("__version__ = '2.1.0'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert [finding.level for finding in frameworks.describe_optional("torch")] == ["note"]
    assert next(frameworks.check_framework("torch", needed=True)).level == "FAILED"
