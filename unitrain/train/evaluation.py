"""Validation, in which every sample counts exactly once."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from unitrain.data import Batch
from unitrain.errors import DataError
from unitrain.graph.executor import on_host
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.tasks import Task

Predict = Callable[..., Mapping[str, Tensor]]


def predict_batch(predict: Predict, task: Task, batch: Batch) -> dict[str, Array]:
    outputs = predict(**{name: batch[name] for name in task.inputs})
    return {name: output.numpy() for name, output in outputs.items()}


def evaluate(predict: Predict, task: Task, batches: Iterable[tuple[Batch, int]]) -> dict[str, Any]:
    """The device sees padded batches of one shape; the host scores only their real rows."""
    samples, loss_sum, loss_count = 0, 0.0, 0.0
    tallies: dict[str, Array] = {}
    for padded, rows in batches:
        outputs = {name: x[:rows] for name, x in predict_batch(predict, task, padded).items()}
        batch = {name: array[:rows] for name, array in padded.items()}
        total, count = _loss(task, outputs, batch)
        samples, loss_sum, loss_count = samples + rows, loss_sum + total, loss_count + count
        for name, tally in task.tally(outputs, batch).items():
            tallies[name] = tallies[name] + tally if name in tallies else tally
    if not samples:
        raise DataError("The validation set is empty.", "Give it at least one sample.")
    return {"count": samples, "loss": loss_sum / loss_count, **task.metrics(tallies)}


def _loss(task: Task, outputs: Mapping[str, Array], batch: Batch) -> tuple[float, float]:
    def loss(*tensors: Tensor) -> object:
        predicted, given = tensors[: len(outputs)], tensors[len(outputs) :]
        return task.loss(
            dict(zip(outputs, predicted, strict=True)), dict(zip(batch, given, strict=True))
        )

    total, count = on_host(loss)(*outputs.values(), *batch.values())
    return float(total), float(count)
