"""Which tests run, and on which worker.

Each worker collects everything. The even ones keep the tests that load MindSpore, and the odd ones
those that load Paddle: in one process Paddle would run on MindSpore's build of oneDNN, which is not
what users get. The other tests are shared out file by file, by their recorded durations.
PyTorch shares a process with either framework, and runs only the tests that are chosen for it.
"""

import json
from collections import Counter
from pathlib import Path

import pytest

BACKENDS = ("mindspore", "paddle")
TORCH, EITHER = "torch", "either"
# These run on PyTorch too, as do the tests that name it as their `backend_name`.
ON_TORCH = (
    "tests/conformance/test_cases.py::test_value",
    "tests/conformance/test_cases.py::test_gradients",
    "tests/conformance/test_gradients.py",
    "tests/conformance/test_optimizers.py",
    "tests/conformance/test_randomness.py",
    "tests/conformance/test_recompute.py",
    "tests/conformance/test_state.py",
    "tests/train/test_flat_step.py::test_it_takes_and_skips_the_same_steps",
)
DURATIONS = Path(__file__).with_name("durations.json")
UNRECORDED_SECONDS = 3.0


def framework_of(item):
    return getattr(getattr(item, "callspec", None), "params", {}).get("backend_name") or EITHER


def group_of(item):
    tier = "slow" if item.get_closest_marker("slow") else "default"
    return f"{tier} {item.nodeid.partition('::')[0]} {framework_of(item)}"


def split(groups, recorded, count):
    """Return the worker of each group: the longest goes to the fitting worker with least to do."""
    seconds = {group: recorded.get(group, UNRECORDED_SECONDS) for group in groups}
    workers, load = {}, Counter()
    for group in sorted(groups, key=lambda g: (not g.endswith(BACKENDS), -seconds[g], g)):
        own = [n for n in range(count) if group.endswith(BACKENDS[n % len(BACKENDS)])]
        fitting = own or range(count)
        workers[group] = min(fitting, key=load.__getitem__)
        load[workers[group]] += seconds[group]
    return workers


class Schedule:
    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config, items):
        items[:] = [item for item in items if not _is_redundant(item)]
        if not config.option.all_on_torch:
            items[:] = [i for i in items if framework_of(i) != TORCH or _is_chosen_for_torch(i)]
        for item in items:
            if any(_fits(item, mark) for mark in item.iter_markers("slow_on")):
                item.add_marker(pytest.mark.slow)
            # It starts a third party's S3 server.
            if "server" in item.fixturenames:
                item.add_marker(pytest.mark.slow)
        if not config.option.markexpr:
            _deselect_slow(config, items)
        # -k and -m apply here, so that the split balances the tests that really run.
        yield
        worker = getattr(config, "workerinput", {})
        if worker.get("workercount", 0) < len(BACKENDS):
            # With -n0, MindSpore's tests go first, since it cannot be imported after Paddle.
            items.sort(key=lambda item: group_of(item).endswith("paddle"))
            return
        own = int(worker["workerid"].removeprefix("gw"))
        workers = split(
            {*map(group_of, items)}, json.loads(DURATIONS.read_text()), worker["workercount"]
        )
        items[:] = [item for item in items if workers[group_of(item)] == own]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        report.group = group_of(item)
        return report


def _fits(item, mark):
    """Whether the mark names this run's backend, and none of its parameters with another value."""
    return framework_of(item) in mark.args and all(
        item.callspec.params[name] == value for name, value in mark.kwargs.items()
    )


def _is_redundant(item):
    marks = item.iter_markers("only_on")
    return any(framework_of(item) not in (EITHER, *mark.args) for mark in marks)


def _is_chosen_for_torch(item):
    marks = item.iter_markers("parametrize")
    return item.nodeid.startswith(ON_TORCH) or any("backend_name" in m.args[0] for m in marks)


def _deselect_slow(config, items):
    """Without -m, a slow test runs only if the command line names it or its file."""
    named = {(config.invocation_params.dir / arg.split("::")[0]).resolve() for arg in config.args}
    slow = {item for item in items if item.get_closest_marker("slow") and item.path not in named}
    config.hook.pytest_deselected(items=list(slow))
    items[:] = [item for item in items if item not in slow]


class DurationRecorder:
    """Updates the entries of the groups that ran, and drops those of files that are gone."""

    def __init__(self):
        self.seconds = Counter()

    def pytest_runtest_logreport(self, report):
        # The report of a crashed worker has no group.
        if hasattr(report, "group"):
            self.seconds[report.group] += report.duration

    def pytest_sessionfinish(self, session):
        recorded = json.loads(DURATIONS.read_text()) | self.seconds
        kept = {
            group: round(seconds, 1)
            for group, seconds in sorted(recorded.items())
            if (session.config.rootpath / group.split()[1]).exists()
        }
        DURATIONS.write_text(json.dumps(kept, indent=0) + "\n")
