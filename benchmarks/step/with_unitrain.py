"""The step that the Trainer takes, with its check for gradients that are not finite."""

import functools
import itertools

import unitrain
from benchmarks.step.workload import LR, MOMENTUM, WEIGHT_DECAY, Step, Workload
from unitrain.graph.function import Mode
from unitrain.train.step import TrainStep


def make_step(workload: Workload, backend: str, mode: Mode) -> Step:
    step = TrainStep(
        workload.model(),
        unitrain.Classification(),
        unitrain.optim.Momentum(LR, MOMENTUM, weight_decay=WEIGHT_DECAY),
        unitrain.TrainConfig(),
        functools.partial(unitrain.compile, backend=unitrain.load_backend(backend), mode=mode),
    )
    numbers = itertools.count()
    return lambda x, y: float(step({"image": x, "label": y}, next(numbers), LR).loss)
