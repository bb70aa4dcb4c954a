"""One way of taking the step, in a process of its own."""

import importlib
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks import turns
from benchmarks.step.workload import WORKLOADS, Step, read_batch

WARM_UP_STEPS = 2


def take_turns(address: str, step: Step, folder: Path, batch_size: int, started: float) -> None:
    batch = read_batch(folder)
    losses = [step(batch)]
    first = time.perf_counter() - started
    losses += [step(batch) for _ in range(WARM_UP_STEPS - 1)]
    runner = turns.Runner(address, {"losses": losses, "seconds to the first step": first})
    while True:
        step(batch)
        runner.count(batch_size)


def require_same_step(results: Mapping[str, turns.Result]) -> None:
    """The first losses must agree within 1%, which leaves room for other dropout masks."""
    reference = next(iter(results.values())).greeting["losses"]
    for name, result in results.items():
        np.testing.assert_allclose(
            result.greeting["losses"], reference, 1e-2, err_msg=f"{name} takes another step."
        )


def main(address: str, model: str, folder: str, module: str, *settings: str) -> None:
    started, workload = time.perf_counter(), WORKLOADS[model]
    make_step = importlib.import_module(f"benchmarks.step.{module}").make_step
    step = make_step(workload, Path(folder), *settings)
    take_turns(address, step, Path(folder), workload.batch_shape[0], started)


if __name__ == "__main__":
    main(*sys.argv[1:])
