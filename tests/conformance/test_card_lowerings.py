"""Every row of the table on the lowerings that cards use, as far as a CPU's kernels can show."""

import contextlib
import copy
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.conformance import targets
from tests.conformance.cases import CASES
from tests.conformance.targets import Grouped, check
from tests.conformance.test_coverage import primitives_of


@contextlib.contextmanager
def as_on_a_card(backend):
    """Only our lowerings take the device for a card. The framework's code would look for one."""
    card = copy.copy(backend)
    card.eager = copy.copy(backend.eager)
    if backend.name == "mindspore":
        from unitrain_mindspore import lowering
        from unitrain_mindspore.graph import Compiler

        card.graph = Compiler(lowering.lowering, on_ascend=False)
        ascend = SimpleNamespace(device_target="Ascend")
        pretence = mock.patch.object(lowering, "get_current_device", lambda: ascend)
    else:
        import paddle

        from unitrain_paddle import lowering
        from unitrain_paddle.graph import Compiler

        card.graph = Compiler(lowering.lowering, paddle.CPUPlace(), is_tuned=False)
        xpu = SimpleNamespace(**{**vars(paddle), "is_compiled_with_xpu": lambda: True})
        pretence = mock.patch.object(lowering, "paddle", xpu)
    card.eager._lowerings = lowering.lowering
    with pretence:
        yield card


def _on_a_card(cases, backend, mode):
    with as_on_a_card(backend) as card:
        return targets.values_and_gradients(cases, card, mode)


results = Grouped(_on_a_card, CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_value_and_gradients(case, backend, mode):
    check(case, results(case, backend, mode))
