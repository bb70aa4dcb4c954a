"""Checking a model that gives one logit for each class."""

from collections.abc import Mapping

from unitrain.errors import ShapeError
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor


def logits_of(result: object) -> Tensor:
    # The models of `transformers` name their outputs.
    logits = result.get("logits", result) if isinstance(result, Mapping) else result
    if not isinstance(logits, Tensor):
        raise ShapeError(
            f"The model returns a {type(logits).__name__}, not a tensor of logits.",
            "Return one tensor, or see docs/library.md for a task with several outputs.",
        )
    return logits


def classes_of(logits: Array, classes: tuple[str, ...]) -> tuple[str, ...]:
    """Without `classes`, there are as many as logits, named by their indices."""
    if logits.ndim != 2 or len(classes) not in (0, logits.shape[1]):
        raise ShapeError(
            f"The model returns shape {logits.shape}, not (batch, {len(classes) or 'classes'}).",
            "End it with a Linear layer that has one output for each class.",
        )
    return classes or tuple(map(str, range(logits.shape[1])))
