"""The CPU's tuned lowerings: the switch, the version check, and what only whole graphs show."""

import ctypes
import importlib
import logging
import signal

import numpy as np
import pytest

from tests.conformance import targets
from tests.conformance.cases import CASES
from tests.parity.subjects import SHORT, Net, images
from tests.programs.targets import as_if_large
from unitrain import compile, nn, ops, optim
from unitrain.backend.tuning import tuning_applies
from unitrain.backend.versions import framework_version
from unitrain.errors import ConfigError
from unitrain.graph.executor import on_host
from unitrain.graph.folding import with_folded_norms
from unitrain.graph.tracer import Tracer
from unitrain.ops.spec import Spec
from unitrain.parity import compare_recording, record


def test_an_unknown_version_gets_the_plain_route_and_says_so(monkeypatch, caplog):
    monkeypatch.delenv("UNITRAIN_TUNED", raising=False)
    with caplog.at_level(logging.WARNING):
        assert tuning_applies("Paddle", "3.3.1", ["3.3.1"])
        assert not caplog.text
        assert not tuning_applies("Paddle", "3.3.2", ["3.3.1"])
    assert "3.3.2 gets the plain" in caplog.text
    for choice, version, expected in (("1", "3.3.2", True), ("0", "3.3.1", False)):
        monkeypatch.setenv("UNITRAIN_TUNED", choice)
        assert tuning_applies("Paddle", version, ["3.3.1"]) is expected
    monkeypatch.setenv("UNITRAIN_TUNED", "off")
    with pytest.raises(ConfigError, match="UNITRAIN_TUNED is off"):
        tuning_applies("Paddle", "3.3.1", ["3.3.1"])


@pytest.mark.slow
def test_the_plain_route_agrees_with_the_tuned_one_on_a_cpu_without_avx512(
    backend_name, tmp_path, monkeypatch
):
    body = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.Conv2d(8, 1, 1)
    model = nn.Sequential(nn.Conv2d(1, 8, 1), nn.SiLU(), *body, Net())
    with monkeypatch.context() as patch:
        patch.setenv("UNITRAIN_TUNED", "0")
        path = record(
            tmp_path / "plain.zip",
            model,
            optim.Momentum(),
            images(),
            side=backend_name,
            config=SHORT,
        )
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setenv("MKL_ENABLE_INSTRUCTIONS", "AVX2")
    report = compare_recording(path, backend_name)
    assert report, str(report)


def test_relu6_has_its_slope_on_both_sides_of_six(backend):
    six = np.float32(6)
    x = np.array([1e-30, np.nextafter(six, 0, dtype="f4"), six, np.nextafter(six, 7, dtype="f4")])
    slopes = compile(lambda x: ops.value_and_grad(lambda: ops.relu6(x).sum(), {"x": x})[1], backend)
    assert slopes(x)["x"].numpy().tolist() == [1, 1, 0, 0]


class Branches(nn.Module):
    def __init__(self):
        self.convs = [nn.Conv2d(2, 2, 3, padding=1, bias=bias) for bias in (True, False, True)]
        self.norms = [nn.BatchNorm2d(2, eps=0.1) for _ in self.convs]

    def forward(self, x):
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(last := conv(x))
        return {"y": x + last}


def test_folded_norms_follow_the_variables_and_spare_a_result_that_is_used_twice(backend):
    rng, model = np.random.default_rng(0), Branches().eval()
    x = rng.normal(size=(3, 2, 8, 8)).astype(np.float32)
    graph = Tracer().trace(model, {"x": Spec.of(x)})
    assert [node.op for node in with_folded_norms(graph).nodes].count("batch_norm") == 1
    tuned = importlib.import_module(f"unitrain_{backend.name}.tuned")
    assert backend.graph.folds_norms == (str(framework_version(backend.name)) in tuned.VERSIONS)
    folded = compile(model, backend)
    for _ in range(2):
        for variable in model.variables().values():
            variable.set(rng.uniform(0.2, 1, variable.shape))
        expected = on_host(model)(x)["y"].numpy()
        np.testing.assert_allclose(folded(x)["y"].numpy(), expected, 2e-5, 2e-5)


@pytest.mark.slow
@pytest.mark.only_on("mindspore")
def test_the_lowerings_that_large_tensors_get(backend):
    names = ("add", "subtract", "multiply", "divide", "where", "permute", "softmax", "attention")
    names += ("conv2d",)
    cases = [case for case in CASES if case.name.startswith(names)]
    differentiable = [case for case in cases if case.watched]
    with as_if_large(backend):
        for run, some in ((targets.values, cases), (targets.gradients, differentiable)):
            results = targets.Grouped(run, some)
            for case in some:
                targets.check(case, results(case, backend, "graph"))


class Residual(nn.Module):
    def __init__(self):
        self.convs = [nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(6)]

    def forward(self, x):
        for conv in self.convs:
            x = ops.relu(x + ops.relu6(conv(x)))
        return x


def gradients_of(model, backend, mode="graph"):
    def gradients(x):
        return ops.value_and_grad(lambda: model(x).mean(), model.parameters())[1]

    return compile(gradients, backend, mode)


def allocated_bytes():
    class Usage(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Usage
    counts = mallinfo().counts
    # The blocks that are mapped, and those in the heap.
    return counts[4] + counts[7]


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_large_convolutions_keep_few_buffers_and_give_eager_modes_gradients(backend):
    x = np.random.default_rng(0).normal(size=(4, 8, 256, 256)).astype(np.float32)
    model, before = Residual().init(0), allocated_bytes()
    gradients = gradients_of(model, backend)
    runs = [gradients(x) for _ in range(2)]
    # Six convolutions would hold four feature maps each.
    assert allocated_bytes() - before < 16 * x.nbytes
    for name, expected in gradients_of(model, backend, "eager")(x).items():
        for run in runs:
            np.testing.assert_allclose(run[name].numpy(), expected.numpy(), 1e-3, 1e-5)


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_an_export_loads_in_a_process_that_has_run_large_convolutions(backend, tmp_path):
    gradients_of(Residual().init(0), backend)(np.ones((4, 8, 256, 256), np.float32))
    graph = Tracer().trace(lambda x: {"y": x + 1}, {"x": Spec((2,), "float32")})
    backend.export(graph, {}, tmp_path / "model", "{}")
    (y,) = backend.load_export(tmp_path / "model").run({"x": np.ones(2, np.float32)})
    assert y.tolist() == [2, 2]


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_ctrl_c_among_large_convolutions_is_a_keyboard_interrupt(backend):
    x = np.ones((4, 8, 256, 256), np.float32)
    gradients = gradients_of(Residual().init(0), backend)
    gradients(x)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            all(gradients(x) for _ in range(100))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
