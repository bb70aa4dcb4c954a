import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unitrain.parity import Report
from unitrain.parity.judge import Finding, judge
from unitrain.parity.readings import Observation, Place, Reading, Sketch, direction_of
from unitrain.parity.report import remarks

sizes = st.integers(1, 300_000)


@given(sizes)
def test_sketches_keep_the_distance_of_their_tensors(size):
    x, error = np.random.default_rng(size).normal(size=(2, size))
    distance = Sketch.of(x).distance(Sketch.of(x + 1e-7 * error))
    assert distance == pytest.approx(1e-7 * np.linalg.norm(error), rel=0.15)


@given(sizes, st.floats(0, 1, exclude_max=True), st.sampled_from([1.0, np.nan, np.inf]))
def test_a_sketch_misses_no_single_element(size, where, value):
    x = np.zeros(size, np.float32)
    x[int(where * size)] = value
    distance = Sketch.of(x).distance(Sketch.of(np.zeros(size)))
    assert 0.1 < distance < 2 if value == 1 else distance == math.inf
    assert Sketch.of(x).distance(Sketch.of(x.copy())) == 0
    assert Sketch.of(x).distance(Sketch.of(-x)) > 0 or np.isnan(value)


@given(sizes, st.integers(0, 507))
def test_an_entry_of_a_sketch_is_a_dot_product(size, entry):
    x, entry = np.random.default_rng(size).normal(size=size), entry % size
    assert Sketch.of(x).values[entry] == pytest.approx(direction_of(entry, x.shape) @ x)


def _report(value, noise_a, noise_b, module="fc"):
    place = Place("nodes", "forward", 0, "output", module, "linear")
    a, b = (
        Observation(name, 2.0**-23, {}, {place: Reading(Sketch.of(np.array([x])), 1.0, noise)})
        for name, x, noise in (("one", 1.0, noise_a), ("other", value, noise_b))
    )
    about = {"model": "Net", "inputs": {}, "seed": 0}
    return Report.of(a, b, about, judge(a, b), None)


def test_the_same_error_passes_or_fails_by_the_noise():
    assert _report(1.0001, 1e-7, 2e-5)
    assert not _report(1.0001, 1e-7, 2e-6)


def test_a_side_that_returns_garbage_is_not_excused_by_its_own_noise():
    assert not _report(1.5, 1e-7, 0.5)


@pytest.mark.parametrize(
    ("calls", "remark"), [(1, None), (2, "2 in training and 2 in evaluation (gelu)")]
)
def test_a_call_counts_once_in_training_and_once_in_evaluation(calls, remark):
    findings = [
        Finding("nodes", phase, depth, "output", "act", "gelu", "", 1.0, 0.1)
        for phase in ("forward", "gradient", "evaluation")
        for depth in range(calls)
    ]
    report = Report("one", "other", {}, findings, {"a": [1.0], "b": [1.0]})
    assert remarks(report)[1:] == ([f"Nodes that differ: {remark}."] if remark else [])


def test_a_modules_name_stays_text_in_the_page(tmp_path):
    _report(math.nan, 0, 0, "<script>花</script>").save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;花" in page
    assert "<script" not in page
