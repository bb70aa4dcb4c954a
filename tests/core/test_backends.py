"""Finding a backend, and what loading one does to a process."""

import dataclasses
import os
import subprocess
import sys
import textwrap

import pytest

import unitrain
from unitrain import Device, load_backend
from unitrain.backend import registry
from unitrain.backend.registry import choose_backend
from unitrain.errors import BackendError, ConfigError


@pytest.mark.parametrize(
    ("device", "expected"),
    [("cpu", "mindspore"), ("gpu", "mindspore"), ("ascend", "mindspore"), ("XPU:1", "paddle")],
)
def test_default_backend_is_the_one_that_the_device_needs(device, expected):
    assert choose_backend(None, Device.parse(device)) == expected


@pytest.mark.parametrize(
    ("name", "device", "text"),
    [
        ("jax", "cpu", "no backend 'jax'.\nUse mindspore or paddle or torch"),
        (None, "tpu", "no device 'tpu'.\nUse cpu, gpu, ascend, xpu"),
        ("paddle", "ascend", "does not run on ascend.\nUse backend=mindspore"),
        ("mindspore", "xpu", "does not run on xpu.\nUse backend=paddle"),
    ],
)
def test_wrong_choice_names_the_right_ones(name, device, text):
    with pytest.raises(BackendError, match=text):
        load_backend(name, device)


def test_malformed_device_is_refused():
    with pytest.raises(ConfigError, match="'xpu:first' names no device"):
        load_backend(device="xpu:first")


def test_missing_framework_gives_the_install_command(monkeypatch):
    known = dict(registry.providers())
    known["mindspore"] = dataclasses.replace(known["mindspore"], framework="not_installed")
    monkeypatch.setattr(registry, "providers", lambda: known)
    assert choose_backend(None, Device()) == "paddle"
    for name, device in (("mindspore", "cpu"), (None, "ascend")):
        with pytest.raises(
            BackendError, match=r'not installed.\n.*pip install "unitrain\[mindspore\]"'
        ):
            load_backend(name, device)


def test_missing_device_gives_the_remedy(backend):
    remedies = {
        "mindspore": {"ascend": "set_env.sh", "gpu": "CUDA"},
        "paddle": {"xpu": "paddlepaddle-xpu", "gpu": "paddlepaddle-gpu"},
    }
    for device, remedy in remedies[backend.name].items():
        with pytest.raises(BackendError, match=remedy):
            load_backend(backend.name, device)


TRAIN = """
import logging, os, signal, sys
import numpy as np
import unitrain
from unitrain import nn, ops, optim

def train(name):
    backend = unitrain.load_backend(name)
    for mode in ("graph", "eager"):
        model = nn.Sequential(
            nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.1),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2),
        ).init(0)
        parameters, optimizer = model.parameters(), optim.AdamW(lr=0.02)

        def step(x, y):
            loss, found = ops.value_and_grad(lambda: ops.cross_entropy(model(x), y), parameters)
            ops.when(ops.all_finite(*found.values()), lambda: optimizer.step(parameters, found))
            return loss

        run = unitrain.compile(step, backend, mode)
        x = np.random.default_rng(0).normal(size=(4, 1, 8, 8))
        losses = [run(x, [0, 0, 0, 0]).item() for _ in range(8)]
        assert losses[-1] < losses[0], losses
"""


# These tests start their own processes, and that worker has less to do.
on_paddles_worker = pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)


def run_fresh(folder, script, **environment):
    """Run a script in a new process, and require that it prints nothing and leaves nothing."""
    work = folder / "work"
    work.mkdir()
    (folder / "script.py").write_text(TRAIN + textwrap.dedent(script))
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GLOG_", "MS_", "OMP_"))}
    result = subprocess.run(
        [sys.executable, folder / "script.py"],
        cwd=work,
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert list(work.iterdir()) == []


@pytest.mark.slow
@on_paddles_worker
def test_mindspore_and_then_paddle_train_silently_in_one_process(tmp_path, backend_name):
    script = """
        unitrain.backend.providers()
        assert not {"mindspore", "paddle"} & set(sys.modules)
        train("mindspore")
        train("paddle")
    """
    run_fresh(tmp_path, script)


@on_paddles_worker
@pytest.mark.parametrize("threads", [{}, {"OMP_NUM_THREADS": "2"}], ids=["unset", "two_threads"])
def test_paddle_leaves_the_process_alone_and_refuses_mindspore_after_it(
    tmp_path, threads, backend_name
):
    script = """
        def settings():
            root = logging.getLogger()
            return root.level, list(root.handlers), os.environ.get("OMP_NUM_THREADS")

        received, before = [], settings()
        signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
        train("paddle")
        signal.raise_signal(signal.SIGTERM)
        assert (settings(), received) == (before, [signal.SIGTERM])

        import paddle
        assert paddle.in_dynamic_mode()
        assert paddle.get_flags("FLAGS_use_onednn") == {"FLAGS_use_onednn": False}
        try:
            unitrain.load_backend("mindspore")
        except unitrain.UnitrainError as error:
            assert "Restart Python" in error.remedy
        else:
            raise AssertionError("MindSpore was loaded")
    """
    run_fresh(tmp_path, script, **threads)


def through_python(x):
    """Something that MindSpore's compiler can only hand back to the interpreter."""
    return x * float(x.asnumpy().sum())


@pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)
def test_our_jit_is_strict_and_the_users_own_is_not(backend, monkeypatch, tmp_path):
    import mindspore as ms

    from unitrain_mindspore import tuned

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(tuned.graph.table, "exp", lambda b, x: b(through_python, x))
    with pytest.raises((AttributeError, RuntimeError, TypeError), match="asnumpy"):
        unitrain.compile(unitrain.ops.exp, backend)([3.0])
    assert ms.jit(through_python)(ms.Tensor([3.0])).asnumpy() == 9
    assert list(tmp_path.iterdir()) == []
