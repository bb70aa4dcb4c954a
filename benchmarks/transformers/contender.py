"""One way of taking the step, in a process of its own."""

import importlib
import sys
import time
from pathlib import Path

from benchmarks.step.contender import take_turns
from benchmarks.transformers.workload import WORKLOADS


def main(address: str, model: str, folder: str, module: str, *settings: str) -> None:
    started, workload = time.perf_counter(), WORKLOADS[model]
    make_step = importlib.import_module(f"benchmarks.transformers.{module}").make_step
    step = make_step(workload, Path(folder), *settings)
    take_turns(address, step, Path(folder), workload.batch_shape[0], started)


if __name__ == "__main__":
    main(*sys.argv[1:])
