"""PyTorch's idioms give PyTorch's values and gradients."""

import pytest

from tests.conformance import targets
from tests.conformance.idioms import IDIOMS
from tests.conformance.targets import Grouped, check, check_export

# PyTorch warns that it has to copy the input.
pytestmark = pytest.mark.filterwarnings("ignore:Using padding=.same.")

PORTABLE = [case for case in IDIOMS if case.portable]

on_numpy = Grouped(targets.on_numpy, IDIOMS)
on_backend = Grouped(targets.values_and_gradients, IDIOMS)
through_onnx = Grouped(targets.through_onnx, PORTABLE)

# PyTorch's eager mode is the quickest way to the gradients of a composition.
TARGETS = [
    ("torch", "eager"),
    pytest.param("paddle", "eager", marks=pytest.mark.slow),
    pytest.param("mindspore", "eager", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("case", IDIOMS, ids=repr)
def test_numpy_executor(case):
    check(case, on_numpy(case))


@pytest.mark.parametrize("case", IDIOMS, ids=repr)
@pytest.mark.parametrize(("backend_name", "mode"), TARGETS, indirect=["backend_name"])
def test_value_and_gradients(case, backend, mode):
    check(case, on_backend(case, backend, mode, ()))


@pytest.mark.parametrize("case", PORTABLE, ids=repr)
def test_onnx_at_any_batch(case):
    check_export(case, through_onnx(case, 17))
