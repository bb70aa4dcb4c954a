"""One rank of one contender, on a core of its own. It takes steps whenever it is asked to."""

import importlib
import os
import sys
import time
from multiprocessing.connection import Client
from pathlib import Path

from benchmarks.step import with_unitrain
from benchmarks.step.workload import WORKLOADS, Step, read_batch
from unitrain.distributed.placement import Placement


def serve(address: str, material: str, model: str, backend: str, mode: str, contender: str) -> None:
    """Answer each number of steps with the seconds that they took, and their losses."""
    place, workload = Placement.from_environment(), WORKLOADS[model]
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[place.local_rank]])
    folder = Path(material)
    step: Step
    if contender == "unitrain":
        step = with_unitrain.make_step(
            workload, folder, backend, "graph" if mode == "graph" else "eager"
        )
    else:
        by_hand = importlib.import_module(f"benchmarks.step.by_hand_{backend}")
        # Paddle's DataParallel is for eager mode, and its static programs have none on CPU.
        step = by_hand.make_step(
            workload, folder, "eager" if backend == "paddle" else mode, place.world
        )
    batch = {name: x[place.rank :: place.world].copy() for name, x in read_batch(folder).items()}
    with Client(address) as connection:
        while steps := connection.recv():
            start = time.perf_counter()
            losses = [step(batch) for _ in range(steps)]
            connection.send((time.perf_counter() - start, losses))


if __name__ == "__main__":
    serve(*sys.argv[1:])
