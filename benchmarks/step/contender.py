"""One way of taking the step, in a process of its own."""

import importlib
import sys
import time
from pathlib import Path

from benchmarks import turns
from benchmarks.step.workload import WORKLOADS, Step, read_batch

WARM_UP_STEPS = 2


def main(address: str, model: str, folder: str, module: str, *settings: str) -> None:
    started = time.perf_counter()
    make_step = importlib.import_module(f"benchmarks.step.{module}").make_step
    step: Step = make_step(WORKLOADS[model], Path(folder), *settings)
    batch = read_batch(Path(folder))
    losses = [step(batch)]
    first = time.perf_counter() - started
    losses += [step(batch) for _ in range(WARM_UP_STEPS - 1)]
    runner = turns.Runner(address, {"losses": losses, "seconds to the first step": first})
    while True:
        step(batch)
        runner.count(WORKLOADS[model].batch_shape[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
