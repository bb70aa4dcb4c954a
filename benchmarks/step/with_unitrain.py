"""The step that the Trainer takes, with its check for gradients that are not finite."""

import unitrain
from benchmarks.step.workload import LR, MOMENTUM, WEIGHT_DECAY, Step, Workload
from unitrain.distributed.group import Group
from unitrain.graph.function import Mode
from unitrain.train.step import TrainStep


def make_step(workload: Workload, backend: str, mode: Mode) -> Step:
    loaded = unitrain.load_backend(backend)
    step = TrainStep(
        workload.model(),
        unitrain.Classification(),
        unitrain.optim.Momentum(LR, MOMENTUM, weight_decay=WEIGHT_DECAY),
        loaded,
        mode=mode,
        group=Group.join(loaded),
    )
    return lambda x, y: float(step({"image": x, "label": y}).loss)
