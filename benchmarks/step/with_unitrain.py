"""The step that the Trainer takes, with its check for gradients that are not finite."""

from pathlib import Path
from typing import cast

import numpy as np

import unitrain
from benchmarks.step.workload import LR, MOMENTUM, WEIGHT_DECAY, Batch, Step, Workload
from unitrain import nn
from unitrain.distributed.group import Group
from unitrain.graph.function import Mode
from unitrain.models.catalog import MODELS, InputShape
from unitrain.models.vision.mobilenet import MobileNetV2


def model_of(workload: Workload) -> nn.Module:
    if workload.name == "mlp":
        hidden = nn.Linear(workload.batch_shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(64, workload.classes)).init(0)
    shape = cast(InputShape, workload.batch_shape[1:])
    model = MODELS[workload.name].build(workload.classes, shape)
    if isinstance(model, MobileNetV2):
        # The frameworks would draw other masks.
        model.dropout = nn.Dropout(0.0)
    return model.init(0)


def task_of(workload: Workload) -> unitrain.Task:
    if workload.name == "yolov5n":
        return unitrain.Detection([str(label) for label in range(workload.classes)])
    return unitrain.Classification()


def samples_of(workload: Workload) -> list[dict[str, object]]:
    rng, samples = np.random.default_rng(0), []
    for image in rng.standard_normal(workload.batch_shape, np.float32):
        if workload.name == "yolov5n":
            corners, sizes = rng.uniform(0, 120, (24, 2)), rng.uniform(10, 70, (24, 2))
            truth = {"boxes": np.hstack([corners, corners + sizes])}
            samples.append({"image": image, **truth, "labels": rng.choice(workload.classes, 24)})
        else:
            samples.append({"image": image, "label": rng.integers(workload.classes)})
    return samples


def write_material(workload: Workload, folder: Path) -> None:
    np.savez(folder / "weights.npz", *(p.numpy() for p in model_of(workload).parameters().values()))
    np.savez(folder / "batch.npz", **task_of(workload).collate(samples_of(workload)))


def make_step(workload: Workload, folder: Path, backend: str, mode: Mode) -> Step:
    return step_of(model_of(workload), workload, backend, mode)


def step_of(model: nn.Module, workload: Workload, backend: str, mode: Mode) -> Step:
    loaded = unitrain.load_backend(backend)
    step = unitrain.TrainStep(
        model,
        task_of(workload),
        unitrain.optim.Momentum(LR, MOMENTUM, weight_decay=WEIGHT_DECAY),
        loaded,
        mode=mode,
        group=Group.join(loaded),
    )

    def run(batch: Batch) -> float:
        return float(step(batch).loss)

    return run
