"""`all_reduce` in the middle of a differentiated graph, on two real processes."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.conformance import two_processes
from tests.conformance.case import assert_matches
from tests.conformance.reference import finite_differences


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    command = [sys.executable, two_processes.__file__]
    # Paddle's store listens on every interface, so it gets a network of its own where allowed.
    isolate = ["unshare", "--map-root-user", "--net"]
    if shutil.which("unshare") and subprocess.call([*isolate, "true"]) == 0:
        command = [*isolate, *command, "--isolated"]
    return json.loads(subprocess.check_output(command, cwd=tmp_path_factory.mktemp("workers")))


def losses(first, second, first_weight, second_weight):
    ys = first * first_weight, second * second_weight
    return [np.sin(y - np.vstack(ys).mean(0)).sum() + ys[0].max() + ys[1].max() for y in ys]


@pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)
def test_values_and_gradients_are_those_of_the_summed_losses(backend_name, reports, mode):
    arrays = [*map(two_processes.inputs_of, (0, 1)), *[np.array([0.5, -2.0])] * 2]
    expected = [finite_differences(lambda *a: sum(losses(*a)), arrays, place) for place in range(4)]
    for rank, report in enumerate(reports):
        found = {name: np.float32(value) for name, value in report[mode].items()}
        assert_matches(found["loss"], losses(*arrays)[rank])
        assert_matches(found["x"], expected[rank])
        assert_matches(found["kept"], expected[2 + rank])
        assert_matches(found["weight"], expected[2] + expected[3])
