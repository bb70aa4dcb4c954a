import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from tests.toys import BACKWARD_OPS, FREE_SIZE_OPS, OPTIONAL_OPS
from unitrain import Device
from unitrain.config.loading import load_config
from unitrain.doctor import isolation
from unitrain.doctor.operators import judge, run_probes
from unitrain.doctor.probes import PROBES, inputs_of
from unitrain.doctor.reference import answer_to
from unitrain.doctor.training import check_training
from unitrain.graph.tracer import Tracer, keep_composites
from unitrain.ops.ir import walk
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Spec


def ops_in(name, fuses=keep_composites):
    def record(**tensors):
        PROBES[name].function(*tensors.values())
        return {}

    specs = {str(place): Spec.of(x) for place, x in enumerate(inputs_of(name))}
    return {node.op for node in walk(Tracer(fuses=fuses).trace(record, specs).nodes)}


def test_every_primitive_has_a_probe_that_runs_it():
    probed = {name.split()[0] for name in PROBES if name.split()[0] in ops_in(name)}
    assert probed == set(PRIMITIVES) - FREE_SIZE_OPS - OPTIONAL_OPS


def test_every_fused_kernel_is_reached_by_a_probe():
    reached = set().union(
        *(ops_in(name, fuses=lambda call: call.op in OPTIONAL_OPS) for name in PROBES)
    )
    assert reached >= OPTIONAL_OPS - BACKWARD_OPS


def test_the_reference_gradients_are_the_analytic_ones():
    (x,), answer = inputs_of("sin"), answer_to("sin")
    np.testing.assert_allclose(answer.gradients[0], np.cos(x) * answer.upstream, atol=1e-6)
    (a, b), answer = inputs_of("matmul"), answer_to("matmul")
    np.testing.assert_allclose(answer.gradients[0], answer.upstream @ b.T, atol=1e-6)
    np.testing.assert_allclose(answer.gradients[1], a.T @ answer.upstream, atol=1e-6)


@pytest.mark.slow
def test_a_sound_installation_passes_on_cpu(doctor, backend_name):
    out = doctor("device=cpu", f"backend={backend_name}")
    checks = 2 * sum(1 + bool(answer_to(name).gradients) for name in PROBES)
    assert f"float32: {checks} of {checks} values and gradients agree" in out
    assert ("float16: " in out) == (backend_name == "mindspore")
    assert "The first 5 losses differ" in out
    assert "Failures: 0." in out
    report = Path("unitrain-doctor.txt").read_text()
    assert all(f"\n  {name}  " in report for name in PROBES)
    assert [path.name for path in Path().iterdir()] == ["unitrain-doctor.txt"]


@pytest.fixture
def faulty(site, install, monkeypatch):
    shutil.copy(Path(__file__).with_name("faulty_backend.py"), site)
    install("faulty", "1", "[unitrain.backends]\nfaulty = faulty_backend:provider\n")
    return lambda faults: monkeypatch.setenv("FAULTS", faults)


def texts(*names):
    return [finding.text for finding in judge(run_probes("faulty", Device(), names), Device())]


def test_each_wrong_lowering_is_named_and_hides_no_other(faulty):
    faulty("cos:graph sin:eager gelu:graph tanh sqrt:eager argmax:eager momentum_update:eager")
    names = "cos", "sin", "gelu", "tanh", "sqrt", "argmax", "momentum_update", "relu"
    *failures, total = texts(*names)
    expected = [
        "cos: value in graph mode. The process was ended by SIGABRT",
        "cos: gradient in graph mode. The process was ended by SIGABRT",
        "gelu: value in graph mode is off by",
        "gelu: gradient in graph mode is off by",
        "tanh: gradient in graph mode is off by 5.0e-01",
        "sin: value in eager mode. ",
        "sin: gradient in eager mode. ",
        "tanh: gradient in eager mode is off by 5.0e-01",
        "sqrt: value in eager mode is off by nan",
        "sqrt: gradient in eager mode is off by nan",
        "argmax: value in eager mode. It gives int32(2, 4) in place of int64(2, 4)",
        "momentum_update: value in eager mode is off by",
    ]
    assert [text[: len(start)] for text, start in zip(failures, expected, strict=True)] == expected
    assert "no kernel" in failures[5]
    assert total.startswith("float32: 16 of 28 ")


def test_a_call_that_hangs_is_given_up_and_the_next_gets_a_new_process(monkeypatch):
    with isolation.Isolated() as process:
        with monkeypatch.context() as impatient:
            impatient.setattr(isolation, "PATIENCE_SECONDS", 2)
            assert "SIGKILL" in process.call(time.sleep, 3600).cause
        assert process.call(len, "alive") == 5


@pytest.mark.slow
def test_a_mode_in_which_nothing_works_is_reported_once(faulty):
    faulty("add:graph")
    failure, total = texts("relu", "exp")
    assert "no other op was tried in this mode" in failure
    assert total.startswith("float32: 4 of 5 ")


def test_only_a_card_may_round_its_products(faulty):
    faulty("matmul:eager")
    outcomes = run_probes("faulty", Device("card"), ["matmul"])
    for kind, level in (("card", "warning"), ("cpu", "FAILED")):
        assert [f.level for f in judge(outcomes, Device(kind))] == [level, level, "ok"]


@pytest.mark.slow
def test_a_training_that_goes_wrong_is_caught(faulty):
    faulty("momentum_update:graph")
    losses, _ = check_training("faulty", load_config(["device=cpu"]).config)
    assert losses.level == "FAILED"
    assert "the limit is 0.0001" in losses.text
