"""Fixtures that every test may use. docs/testing.md explains the tiers and the two workers."""

import gc
import os
import sys
from pathlib import Path

import pytest

# Each worker has one core. NumPy reads the variable when it is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Where there are more threads after all, those that spin while they wait would starve the others.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Without cached bytecode, every subprocess would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# No test may reach a tracker's servers, or the account of whoever runs it.
os.environ.update(
    LOCAL_ONLY := {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_DISABLE_STATS": "true",
    }
)

from hypothesis import HealthCheck, settings

import unitrain
from tests.schedule import BACKENDS, TORCH, DurationRecorder, Schedule

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--record-durations",
        action="store_true",
        help="Write the time that each test file took to tests/durations.json.",
    )
    parser.addoption("--device", default="cpu", help="The device of the fixture `backend`.")
    parser.addoption(
        "--all-on-torch",
        action="store_true",
        help="Run every test that takes a backend on PyTorch too, not only the chosen ones.",
    )


def pytest_configure(config):
    config.pluginmanager.register(Schedule())
    if config.option.record_durations and not hasattr(config, "workerinput"):
        config.pluginmanager.register(DurationRecorder())


def pytest_collection_finish():
    # Otherwise each full collection walks through ten thousand test items.
    gc.freeze()


@pytest.fixture(scope="session", params=(*BACKENDS, TORCH))
def backend_name(request):
    return request.param


@pytest.fixture(scope="session")
def backend(backend_name, pytestconfig):
    backend = unitrain.load_backend(backend_name, pytestconfig.option.device)
    if backend_name == "mindspore":
        from unitrain_mindspore import instruction_set

        # Or the first test would decide how fast all later convolutions are.
        instruction_set.limit()
    return backend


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
