"""`all_reduce` in the middle of a differentiated graph, on two real processes."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.conformance import two_processes
from tests.conformance.case import assert_matches
from tests.conformance.reference import finite_differences


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    master, *endpoints = free_addresses(3)
    shared = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PADDLE_MASTER": master,
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    workers = [
        subprocess.Popen(
            [sys.executable, two_processes.__file__],
            env=shared | {"PADDLE_TRAINER_ID": str(rank), "PADDLE_CURRENT_ENDPOINT": endpoint},
            cwd=tmp_path_factory.mktemp("worker"),
            stdout=subprocess.PIPE,
        )
        for rank, endpoint in enumerate(endpoints)
    ]
    try:
        outputs = [worker.communicate(timeout=120)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert [worker.returncode for worker in workers] == [0, 0]
    return [json.loads(output.splitlines()[-1]) for output in outputs]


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
