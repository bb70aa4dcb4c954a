"""Each fault is a real change to a backend's table, in the side's own process."""

import json

import pytest

from tests.parity.subjects import source_of
from unitrain.cli import main
from unitrain.errors import BackendError
from unitrain.parity import compare_recording

pytestmark = pytest.mark.usefixtures("planted")

FEATURES, MIXING, GATING = "self.bn(self.conv", "ops.gelu(", "ops.hardsigmoid("

# The module, the op, the line, the phase and the tensor that must be named.
EXPECTED = {
    "biased_variance": ("bn", "batch_norm_train", FEATURES, "buffer", "bn.running_var"),
    "reversed_momentum": ("bn", "batch_norm_train", FEATURES, "buffer", "bn.running_mean"),
    "tanh_gelu": ("mixer", "gelu", MIXING, "forward", "output"),
    "wrong_epsilon": ("mixer.norm", "layer_norm", MIXING, "forward", "output"),
    "wrong_epsilon_in_evaluation": ("bn", "batch_norm", FEATURES, "evaluation", "output"),
    "zero_padded_max_pool": ("largest", "max_pool2d", FEATURES, "forward", "output"),
    "padding_left_out_of_the_mean": ("mean", "avg_pool2d", FEATURES, "forward", "output"),
    "wrong_slope": ("mixer.gate", "hardsigmoid", GATING, "forward", "output"),
    "makes_nans": ("mixer.gate", "softmax", GATING, "forward", "output"),
    "wrong_gradient": ("mixer", "silu", "ops.silu(", "gradient", "input"),
    "onednn_subtraction": ("mixer.gate", "subtract", GATING, "gradient", "input 2"),
    "ignored_nesterov": ("conv", "momentum_update", FEATURES, "update", "conv.weight"),
    "dropped_weight_decay": ("conv", "momentum_update", FEATURES, "update", "conv.weight"),
    "no_bias_correction": ("conv", "adam_update", FEATURES, "update", "conv.weight"),
}
QUICK = "wrong_gradient"


@pytest.mark.slow
def test_the_real_backends_agree(recorded):
    for optimizer in ("nesterov", "adamw"):
        report = compare_recording(recorded("mindspore", optimizer))
        assert report, str(report)
        assert (report.a, report.b) == ("mindspore:cpu (recorded)", "paddle:cpu")


@pytest.mark.parametrize(
    "fault", [pytest.param(f, marks=() if f == QUICK else pytest.mark.slow) for f in EXPECTED]
)
def test_a_fault_is_located_and_its_side_is_blamed(recorded, fault):
    module, op, line, phase, tensor = EXPECTED[fault]
    optimizer = "adamw" if op == "adam_update" else "nesterov"
    report = compare_recording(recorded("mindspore", optimizer), fault)
    first = report.first
    assert not report
    assert (first.stage, first.module, first.op, first.phase) == ("nodes", module, op, phase)
    assert (first.source, first.tensor, report.wrong) == (source_of(line), tensor, "b")
    # The nodes that only inherit the error are not blamed.
    assert {finding.op for finding in report.differences if finding.stage == "nodes"} == {op}
    assert json.loads(json.dumps(report.to_json(), allow_nan=False))["first"]["op"] == op


@pytest.mark.slow
def test_a_fault_of_the_recorded_side_is_found_too(recorded, tmp_path, capsys):
    output = tmp_path / "report.json"
    assert (
        main(["compare", f"a={recorded('vendors_momentum')}", "b=paddle", f"output={output}"]) == 1
    )
    report = json.loads(output.read_text())
    assert (report["agree"], report["wrong"], report["first"]["phase"]) == (False, "a", "update")
    assert "vendors_momentum:cpu (recorded) is wrong" in capsys.readouterr().out
    assert "momentum_update" in output.with_suffix(".html").read_text()


@pytest.mark.slow
def test_a_fault_that_no_node_has_alone_shows_in_the_whole_step(recorded):
    report = compare_recording(recorded(), "wrong_only_after_a_norm")
    assert not report
    assert "nodes" not in {finding.stage for finding in report.differences}
    assert "Each node is right on its own" in str(report)


def test_a_side_that_crashes_is_an_error_and_no_verdict(recorded):
    with pytest.raises(BackendError, match=r"(?s)Running crashes:cpu failed.*kernel is missing"):
        compare_recording(recorded(), "crashes")
