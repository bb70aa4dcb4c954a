"""One way of taking the step, in a process of its own. It runs whenever it is asked to."""

import importlib
import os
import time
from multiprocessing.connection import Connection

from benchmarks.step.workload import WORKLOADS, Step

WARM_UP_STEPS = 3


def serve(connection: Connection, model: str, backend: str, mode: str, by_hand: bool) -> None:
    """Send the warm-up's losses; then answer each number of seconds with a rate in images/s."""
    # The frameworks' own chatter would break up the table.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.environ.update(GLOG_v="3" if backend == "mindspore" else "0", GLOG_minloglevel="2")
    workload = WORKLOADS[model]
    module = f"by_hand_{backend}" if by_hand else "with_unitrain"
    arguments = (mode,) if by_hand else (backend, mode)
    step: Step = importlib.import_module(f"{__package__}.{module}").make_step(workload, *arguments)
    images, labels = workload.batch()
    connection.send([step(images, labels) for _ in range(WARM_UP_STEPS)])
    while seconds := connection.recv():
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            step(images, labels)
            steps += 1
        connection.send(steps * len(images) / elapsed)
