"""Run as `python -m benchmarks.monitor` on an idle machine. It prints a Markdown table."""

import argparse
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import unitrain
from benchmarks.step.with_unitrain import model_of, samples_of
from benchmarks.step.workload import LR, MOMENTUM, WORKLOADS, Workload
from unitrain.data import Dataset, Loader
from unitrain.engine.callbacks import Callback, RunState
from unitrain.monitor import MonitorConfig
from unitrain.train import TrainStep

TURN = MonitorConfig().every
_CLASSIFIERS = [name for name in WORKLOADS if name != "yolov5n"]
MOST_TURNS, LEAST_TURNS = 200, 5


class Stopwatch(Callback):
    """Stands before the monitor's callbacks."""

    def on_step(self, run: RunState) -> None:
        self.started = time.perf_counter()


class Turns(Callback):
    """After each monitored step it takes a bare one, so that both meet the same noise.

    A turn lasts from one set of events to the next. On CPU a step has ended when it returns.
    """

    def __init__(self, workload: Workload, dataset: Dataset, backend: str, seconds: float) -> None:
        task, optimizer = unitrain.Classification(), unitrain.optim.Momentum(LR, MOMENTUM)
        self._step = TrainStep(model_of(workload), task, optimizer, unitrain.load_backend(backend))
        loader = Loader(dataset, workload.batch_shape[0], collate=task.collate)
        self._batches = loader.train_batches(0, loader.steps_per_epoch)
        self._seconds = seconds
        self._started = time.perf_counter()
        self._turn = np.zeros(3)
        self.stopwatch = Stopwatch()
        self.turns: list[tuple[float, ...]] = []
        """The seconds of the monitored steps, of their events alone, and of the bare steps."""

    def on_step(self, run: RunState) -> None:
        paused = time.perf_counter()
        self._step(next(self._batches))
        bare = time.perf_counter() - paused
        self._turn += (paused - self._started, paused - self.stopwatch.started, bare)
        if run.progress.step % TURN == 0:
            # The first turn compiles.
            if run.progress.step > TURN:
                self.turns.append(tuple(self._turn))
            self._turn[:] = 0
            run.stop = len(self.turns) >= LEAST_TURNS and np.sum(self.turns) > self._seconds
        self._started = time.perf_counter()


def measure(model: str, backend: str, seconds: float) -> str:
    workload = WORKLOADS[model]
    dataset = samples_of(workload) * TURN * MOST_TURNS
    turns = Turns(workload, dataset, backend, seconds)
    with tempfile.TemporaryDirectory() as folder:
        trainer = unitrain.Trainer(
            model_of(workload),
            unitrain.optim.Momentum(LR, MOMENTUM),
            backend=backend,
            out=folder,
            callbacks=[turns],
            quiet=True,
        )
        trainer.callbacks.insert(0, turns.stopwatch)
        trainer.fit(dataset, epochs=1, batch_size=workload.batch_shape[0])
    events = statistics.median(events / whole for whole, events, _ in turns.turns)
    low, cost, high = statistics.quantiles(1 - bare / whole for whole, _, bare in turns.turns)
    quartiles = f"{low:.1%} to {high:.1%}"
    return f"| {model} | {backend} | {len(turns.turns)} | {cost:.1%} | {quartiles} | {events:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=_CLASSIFIERS, default=["small_cnn", "resnet20"]
    )
    parser.add_argument("--backends", nargs="+", default=["mindspore", "paddle"])
    parser.add_argument("--seconds", type=float, default=40, help="the least length of a case")
    options = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore"
    print("| Model | Backend | Turns | Speed lost | Quartiles | Time in making events |")
    print("|---|---|--:|--:|---|--:|")
    for case in itertools.product(options.models, options.backends):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, *case, options.seconds).result(), flush=True)


if __name__ == "__main__":
    main()
