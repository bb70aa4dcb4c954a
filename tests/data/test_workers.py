import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.data.helpers import collate
from unitrain.data import AugmentConfig, DataConfig, Loader, SkippableError, load_data
from unitrain.errors import DataError


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        np.testing.assert_equal(batch, other)


@pytest.mark.parametrize("workers", [1, 3])
def test_batches_are_the_same_for_any_number_of_workers(workers):
    augment = AugmentConfig(crop="pad", flip=0.5, rand_augment=2, erase=0.5, mixup=1, cutmix=1)
    # At this size a batch is large enough to be mapped, as the dataset is, and not copied.
    dataset = load_data(DataConfig(limit=40, size=200, augment=augment), seed=0).train
    alone = Loader(dataset, 8, collate=collate, seed=5)
    with Loader(dataset, 8, collate=collate, seed=5, workers=workers) as loader:
        unfinished = loader.train_batches(0, 12)
        first = next(unfinished)
        assert_same(loader.eval_batches(), alone.eval_batches())
        assert_same([first, *unfinished], alone.train_batches(0, 12))
        first["image"][...] = 0
        assert_same(loader.train_batches(0, 1), alone.train_batches(0, 1))


class ProcessIds:
    """Gives the id of the process that loads a sample, and can go wrong at index 5."""

    def __init__(self, fault=None):
        self.fault = fault

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 5 and self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if index == 5 and self.fault:
            raise self.fault
        return os.getpid(), index


def process_ids(loader):
    return {int(pid) for batch, _ in loader.eval_batches() for pid in batch["image"]}


def test_workers_are_kept_between_passes_and_ended_by_close():
    with Loader(ProcessIds(), 2, collate=collate, workers=2) as loader:
        workers = process_ids(loader)
        assert len(workers - {os.getpid()}) == 2
        assert process_ids(loader) == workers
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("kill", DataError, "worker died from signal 9"),
        (DataError("5.jpg is bad.", "Remove it."), DataError, "^5.jpg is bad.\nRemove it.$"),
        (KeyError("typo"), RuntimeError, r"(?s)in __getitem__.*KeyError: 'typo'"),
    ],
)
def test_a_fault_in_a_worker_is_an_error(fault, error, message):
    loader = Loader(ProcessIds(fault), 2, collate=collate, workers=1)
    with loader, pytest.raises(error, match=message):
        process_ids(loader)


def test_workers_report_what_they_skip():
    dataset = ProcessIds(SkippableError("5.jpg", "it is empty"))
    with Loader(dataset, 2, collate=collate, workers=1) as loader:
        assert sum(count for _, count in loader.eval_batches()) == 7
        assert loader.skipped == {"5.jpg": "it is empty"}


def test_a_dataset_that_cannot_be_pickled_gets_a_remedy():
    loader = Loader(ProcessIds(lambda: None), 2, collate=collate, workers=1)
    with pytest.raises(DataError, match="top level of a module"):
        process_ids(loader)


SCRIPT = """
import os, signal, socket, sys, time
from tests.data.helpers import collate
from unitrain.data import Loader

socket.setdefaulttimeout(30)  # As scripts that download something often do.

class Announcing:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        print("loading", flush=True)
        time.sleep(float(sys.argv[1]))
        return 0, index

if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: None)
    loader = Loader(Announcing(), 1, collate=collate, workers=1)
    print("batches:", len(list(loader.train_batches(0, 4)) + list(loader.eval_batches())))
"""


@pytest.fixture
def start_script(tmp_path):
    """Starts the script in a process group of its own, and waits until its worker is busy."""
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    started = []

    def start(seconds_per_sample):
        process = subprocess.Popen(
            [sys.executable, script, str(seconds_per_sample)],
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        assert process.stdout.readline() == "loading\n"
        return process

    yield start
    for process in started:
        if not process.stdout.closed:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_workers_outlast_stop_signals_and_an_unclosed_loader_lets_python_exit(start_script):
    process = start_script(seconds_per_sample=0.05)
    os.killpg(process.pid, signal.SIGINT)
    os.killpg(process.pid, signal.SIGTERM)
    output, _ = process.communicate(timeout=60)
    assert (process.returncode, output.replace("loading\n", "")) == (0, "batches: 8\n")


def test_a_busy_worker_ends_when_its_parent_is_killed(start_script):
    process = start_script(seconds_per_sample=600)
    process.kill()
    # The worker shares the output pipe, which therefore closes only when it is gone too.
    assert process.communicate(timeout=60) == ("", None)
