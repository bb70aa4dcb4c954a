"""Every row of the table on the lowerings that cards use, as far as a CPU's kernels can show."""

import contextlib
import re
from types import SimpleNamespace
from unittest import mock

import pytest

import unitrain
from benchmarks.launches import card_route
from tests.conformance import targets
from tests.conformance.cases import CASES
from tests.conformance.targets import GROUP_SIZE, Grouped, check

# A backend's cpu.py names the CPU's kernels that are wrong. They say nothing of a card's, so these
# cases are checked for their values alone. `unitrain doctor` checks their gradients on a card.
WRONG_CPU_GRADIENTS = {
    "mindspore": "(relu6|hardswish)-kinks|softmax-huge|index-stepped|nn.MaxPool2d"
    "|(max|avg)_pool2d-(overlapping|unequal|same_size)",
    "paddle": "silu-huge|leaky_relu-kinks|six_axes-reductions",
}
# MindSpore's tanh is off by 1e-4 on the CPU.
WRONG_CPU_VALUES = {"mindspore": ("tanh", "nn.Tanh"), "paddle": ()}


@contextlib.contextmanager
def as_on_a_card(backend):
    """Only our lowerings take the device for a card. The framework's code would look for one."""
    if backend.name == "mindspore":
        from unitrain_mindspore import lowering

        ascend = SimpleNamespace(device_target="Ascend")
        pretence = mock.patch.object(lowering, "get_current_device", return_value=ascend)
    else:
        import paddle

        from unitrain_paddle import lowering

        xpu = SimpleNamespace(**{**vars(paddle), "is_compiled_with_xpu": lambda: True})
        pretence = mock.patch.object(lowering, "paddle", xpu)
    with pretence:
        yield card_route.as_on_a_card(backend, "ascend" if backend.name == "mindspore" else "xpu")


def _on_a_card(cases, backend, mode):
    forward = [case for case in cases if re.fullmatch(WRONG_CPU_GRADIENTS[backend.name], case.name)]
    with as_on_a_card(backend) as card:
        # A card's programs are not cut into pieces, and Paddle sets one up in quadratic time.
        size = 4 if (backend.name, mode) == ("paddle", "graph") else len(cases)
        parts = (cases[start : start + size] for start in range(0, len(cases), size))
        return [
            result
            for part in parts
            for result in targets.values_and_gradients(part, card, mode, values_only=forward)
        ]


# tests/doctor/test_card_routes.py has these, with fewer steps: Kunlun's are unrolled.
ON_CARDS = [case for case in CASES if case.name not in ("lstm", "gru")]
results = Grouped(_on_a_card, ON_CARDS)


def _marks(mode, case):
    """The default tier has eager mode, and on MindSpore every third group of cases."""
    if mode == "graph":
        return pytest.mark.slow
    return pytest.mark.slow_on("mindspore") if ON_CARDS.index(case) // GROUP_SIZE % 3 else ()


ROWS = [
    pytest.param(name, mode, case, id=f"{name}-{mode}-{case.name}", marks=_marks(mode, case))
    for name, wrong in WRONG_CPU_VALUES.items()
    for mode in ("graph", "eager")
    for case in ON_CARDS
    if case.name not in wrong
]


@pytest.mark.parametrize(("backend_name", "mode", "case"), ROWS)
def test_value_and_gradients(backend_name, mode, case):
    found = dict(results(case, unitrain.load_backend(backend_name), mode))
    if backend_name == "paddle" and re.match("layer_norm|nn.LayerNorm", case.name):
        # The CPU's kernel leaves the weight out when only the input needs a gradient.
        del found[0, 0]
    check(case, found)
