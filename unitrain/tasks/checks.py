"""Checking what a task's hooks return. A mistake would fail far from its cause, or not at all."""

from collections.abc import Mapping
from typing import Any

from unitrain.errors import ConfigError, ShapeError
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.task import Task


def require_batch(task: Task, batch: object) -> None:
    if not isinstance(batch, Mapping):
        raise wrong_result(task, "collate", batch, "a dict of arrays")
    inputs = getattr(task, "inputs", None)
    if inputs is None or isinstance(inputs, str) or set(inputs) - set(batch):
        raise ConfigError(
            f"{type(task).__name__}.inputs is {inputs!r}.",
            f"Set it to a tuple of the names that the model reads, out of {tuple(batch)}.",
        )


def checked_outputs(task: Task, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    if not isinstance(outputs, Mapping):
        raise wrong_result(task, "predict", outputs, "a dict of tensors")
    return outputs


def checked_loss(task: Task, loss: tuple[Tensor, Operand]) -> tuple[Tensor, Operand]:
    if not isinstance(loss, tuple | list) or len(loss) != 2:
        raise wrong_result(task, "loss", loss, "a pair: the sum of the losses, and their count")
    return loss


def require_rows(outputs: Mapping[str, Any], rows: int) -> None:
    """Padding is cut off and samples are told apart by the first axis."""
    for name, output in outputs.items():
        if output.shape[:1] != (rows,):
            raise ShapeError(
                f"The output {name} has shape {output.shape} for a batch of {rows}.",
                "Return one row for each sample from predict. Flatten it in loss, if need be.",
            )


def wrong_result(task: Task, hook: str, result: object, wanted: str) -> ConfigError:
    cause = f"{type(task).__name__}.{hook} returned a {type(result).__name__}."
    return ConfigError(cause, f"Return {wanted}.")
