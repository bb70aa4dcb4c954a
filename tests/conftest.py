"""Fixtures that every test may use, and the rule of one framework to a process.

The suite runs as two pytest-xdist workers that each collect everything. One keeps the tests that
load MindSpore, the other those that load Paddle, and they share the rest. In one process Paddle
would run on MindSpore's build of oneDNN, which is not what users get.
"""

import os
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import unitrain

BACKENDS = ("mindspore", "paddle")

# The two workers share the cores, so threads that spin while they wait would starve the others.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def _framework_of(item):
    """A test belongs to a framework through a parameter `backend_name`."""
    return getattr(getattr(item, "callspec", None), "params", {}).get("backend_name")


def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput") or config.workerinput["workercount"] != len(BACKENDS):
        # With -n0, MindSpore's tests go first, since it cannot be imported after Paddle.
        items.sort(key=lambda item: _framework_of(item) == "paddle")
        return
    own = BACKENDS[int(config.workerinput["workerid"].removeprefix("gw")) % len(BACKENDS)]

    def owner(item):
        return _framework_of(item) or BACKENDS[zlib.crc32(item.path.name.encode()) % len(BACKENDS)]

    items[:] = [item for item in items if owner(item) == own]


@pytest.fixture(scope="session", params=BACKENDS)
def backend_name(request):
    return request.param


@pytest.fixture(scope="session")
def backend(backend_name):
    return unitrain.load_backend(backend_name)


@pytest.fixture(params=["graph", "eager"])
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def test_data():
    """The folder of real datasets that are too large for the repository."""
    folder = os.environ.get("UNITRAIN_TEST_DATA")
    if not folder:
        pytest.skip("UNITRAIN_TEST_DATA does not name the folder of real datasets")
    return Path(folder).resolve()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("UNITRAIN_TEST_STRICT"):
        report.outcome, report.longrepr = "failed", f"No test may skip here: {report.longrepr}"
    return report
