"""What only cards run, as far as a CPU can run it."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.distributed.test_cards import build_fake_card
from unitrain import Device, compile, ops
from unitrain.config.loading import load_config
from unitrain.doctor.frameworks import check_device
from unitrain.doctor.operators import Check, _compute, judge, run_probes
from unitrain.doctor.reference import answer_to
from unitrain.doctor.training import check_training
from unitrain.ops.precision import mixed_precision

on_mindspore = pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)
on_paddle = pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)


def assert_probe_is_right(backend, name, mode, half=None, tolerance=1e-5):
    answer = answer_to(name)
    parts = {"value": ([], answer.values)}
    if answer.gradients:
        parts["gradient"] = list(answer.gradients), answer.gradients.values()
    for part, (watched, expected) in parts.items():
        check = Check(name, mode, part, half)
        results = _compute(backend.name, Device(), check, watched, answer.upstream)
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=tolerance * np.abs(wanted).max())


@on_mindspore
def test_ascend_gets_a_grouped_convolution_as_plain_ones(backend, mode, monkeypatch):
    from unitrain_mindspore import lowering

    groups, cached = [], lowering.cached

    def noting_groups(kind, *settings, **named):
        op = cached(kind, *settings, **named)
        groups.extend([op.group] if kind is lowering.ops.Conv2D else [])
        return op

    ascend = SimpleNamespace(device_target="Ascend")
    monkeypatch.setattr(lowering, "get_current_device", lambda: ascend)
    monkeypatch.setattr(lowering, "cached", noting_groups)
    monkeypatch.setattr(getattr(backend, mode), "_lowerings", lowering.lowering)
    assert_probe_is_right(backend, "conv2d grouped", mode)
    assert set(groups) == {1}
    assert_probe_is_right(backend, "conv2d depthwise", mode)
    assert set(groups) == {1, 2}


@pytest.fixture
def as_on_xpu(backend, monkeypatch):
    """Only our lowerings take the build for Kunlun's; Paddle's own code would look for a card."""
    import paddle

    from unitrain_paddle import lowering
    from unitrain_paddle.graph import Compiler

    pretence = SimpleNamespace(**{**vars(paddle), "is_compiled_with_xpu": lambda: True})
    monkeypatch.setattr(lowering, "paddle", pretence)
    monkeypatch.setattr(backend.eager, "_lowerings", lowering.lowering)
    monkeypatch.setattr(backend, "graph", Compiler(lowering.lowering, paddle.CPUPlace(), False))
    return backend


@on_paddle
def test_xpu_gets_no_kernel_that_it_lacks(as_on_xpu, mode, monkeypatch):
    """Paddle's CPU has no convolution or pooling in half precision either, so they would raise."""
    monkeypatch.delattr("unitrain_paddle.lowering.paddle.isfinite")
    assert_probe_is_right(as_on_xpu, "all_finite", mode)
    assert_probe_is_right(as_on_xpu, "conv2d depthwise", mode, "float16", 5e-3)

    def pooled(x):
        with mixed_precision("O2", "bfloat16"):
            return ops.max_pool2d(ops.conv2d(x, ops.ones((2, 1, 1, 1)), groups=2), 2)

    x = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)
    assert compile(pooled, as_on_xpu, mode)(x).numpy().ravel().tolist() == [3, 7]


@pytest.mark.slow
@on_paddle
def test_doctor_finds_what_paddles_fake_card_lacks(backend_name, tmp_path, monkeypatch):
    monkeypatch.setenv("CUSTOM_DEVICE_ROOT", build_fake_card(tmp_path))
    card = Device("custom")
    *_, cards = check_device("paddle", card)
    assert cards.text.startswith("Visible cards: FakeCPU")
    copy, _, momentum, rest = judge(run_probes("paddle", card, ["copy", "momentum_update"]), card)
    assert copy.text.startswith("copy: value in graph mode. RuntimeError")
    assert "UnavailableError" in copy.text
    assert 'File "' not in copy.text
    assert "The card has no kernel for momentum_update" in momentum.text
    assert rest.text.startswith("float32: 3 of 6 ")
    findings = check_training("paddle", load_config(["device=custom", "mode=eager"]).config)
    assert [finding.level for finding in findings] == ["ok", "ok"]


def documented_lstm(x, weight, bias, lengths, h, c):
    """DynamicRNN: one (inputs + hidden, gates) weight, in the order of `nn.LSTM`'s call."""
    from mindspore import ops as kernels

    assert {str(each.dtype) for each in (x, weight, bias, h, c)} == {"Float16"}
    h, c, states = h[0].float(), c[0].float(), []
    for row in x.float():
        i, g, f, o = (kernels.concat((row, h), 1) @ weight.float() + bias.float()).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        states.append((h := o.sigmoid() * c.tanh(), c))
    hs, cs = (kernels.stack(kind).half() for kind in zip(*states, strict=True))
    return hs, hs, cs


def documented_gru(x, weight_ih, weight_hh, bias_ih, bias_hh, lengths, h):
    """DynamicGRUV2 with the gate order "rzh"."""
    from mindspore import ops as kernels

    assert {str(each.dtype) for each in (x, weight_ih, weight_hh)} == {"Float16"}
    states = []
    for row in x.float():
        given = (row @ weight_ih.float() + bias_ih).chunk(3, 1)
        recalled = (h @ weight_hh.float() + bias_hh).chunk(3, 1)
        reset, update = ((given[gate] + recalled[gate]).sigmoid() for gate in (0, 1))
        states.append(h := (1 - update) * (given[2] + reset * recalled[2]).tanh() + update * h)
    return (kernels.stack(states),)


@on_mindspore
@pytest.mark.parametrize(("name", "kernel"), [("lstm", documented_lstm), ("gru", documented_gru)])
def test_ascends_recurrent_kernels_get_their_documented_operands(
    backend, monkeypatch, name, kernel
):
    from unitrain_mindspore import recurrent

    ascend = SimpleNamespace(device_target="Ascend")
    monkeypatch.setattr(recurrent, "get_current_device", lambda: ascend)
    monkeypatch.setattr(recurrent, "cached", lambda *args, **kwargs: kernel)
    # That is the rounding of float16.
    assert_probe_is_right(backend, name, "eager", tolerance=1e-2)
    findings = judge({Check(name, "eager", "value"): 1e-3}, Device("ascend"))
    assert [finding.level for finding in findings] == ["warning"]


@on_paddle
def test_kunlun_gets_the_recurrent_kernel_only_where_it_has_both_passes(backend):
    from unitrain_paddle import chip, fused, recurrent

    def lowerings(*kernels):
        table = fused.for_card(chip.Chip("xpu", listed=dict.fromkeys(kernels, ("float32",)))).table
        return table["lstm"], table["gru"]

    assert lowerings("rnn_grad") == (recurrent.lstm_by_steps, recurrent.gru_by_steps)
    assert lowerings("rnn", "rnn_grad") == (recurrent.lstm, recurrent.gru_by_steps)


@on_paddle
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_kunlun_gets_a_recurrence_step_by_step(backend, mode, monkeypatch, name):
    from unitrain_paddle import recurrent

    table = getattr(backend, mode)._lowerings.table
    monkeypatch.setitem(table, name, getattr(recurrent, f"{name}_by_steps"))
    monkeypatch.setattr(recurrent, "_kernels", None)
    assert_probe_is_right(backend, name, mode)
