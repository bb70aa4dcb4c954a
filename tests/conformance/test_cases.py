"""Every row of the table on every target."""

import pytest

from tests.conformance import targets
from tests.conformance.cases import CASES
from tests.conformance.targets import Grouped, check, check_export

PORTABLE = [case for case in CASES if case.portable]
ON_IMAGES = [c for c in CASES if any(x.ndim == 4 and x.dtype == "float32" for x in c.inputs)]

# A group runs as a whole, so the cases of each tier stand together.
values = Grouped(targets.values, sorted(CASES, key=lambda case: bool(case.watched)))
gradients = Grouped(targets.gradients, [case for case in CASES if case.watched])
between_convolutions = Grouped(targets.between_convolutions, ON_IMAGES)
on_numpy = Grouped(targets.on_numpy, PORTABLE)
through_onnx = Grouped(targets.through_onnx, PORTABLE)
through_native_export = Grouped(targets.through_native_export, PORTABLE)


def each_case(grouped, marks=lambda case: ()):
    rows = [pytest.param(case, id=case.name, marks=marks(case)) for case in grouped.cases]
    return pytest.mark.parametrize("case", rows)


# Where a case has gradients, their test checks its value too.
@each_case(values, lambda case: pytest.mark.slow_on("mindspore", "paddle") if case.watched else ())
def test_value(case, backend, mode):
    check(case, values(case, backend, mode))


@each_case(gradients)
def test_gradients(case, backend, mode):
    check(case, gradients(case, backend, mode))


@pytest.mark.slow
@pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)
@each_case(between_convolutions)
def test_layout_of_a_convolution_changes_nothing(case, backend):
    """Only Paddle's graph mode has blocked layouts. Elsewhere this would repeat the tests above."""
    check(case, between_convolutions(case, backend, "graph"))


@each_case(on_numpy)
def test_numpy_executor(case):
    check(case, on_numpy(case))


@each_case(through_onnx)
@pytest.mark.parametrize(
    "opset", [11, 17, *(pytest.param(n, marks=pytest.mark.slow) for n in (13, 21))]
)
def test_onnx_at_any_batch(case, opset):
    check_export(case, through_onnx(case, opset))


@pytest.mark.slow
@each_case(through_native_export)
def test_the_backends_own_format_at_any_batch(case, backend, tmp_path_factory):
    check_export(case, through_native_export(case, backend, tmp_path_factory.getbasetemp()))
