"""Any problem that a loss function and some metrics describe."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from unitrain.data import Batch, Sample
from unitrain.data.framework_datasets import to_array
from unitrain.errors import DataError, ShapeError, require
from unitrain.interop import ImportedModule
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.functions import Loss, Metric, Metrics, join_batches, name_of, sum_and_count
from unitrain.tasks.task import Tallies, Tally, Task, overrides, stacked

T = TypeVar("T")

_OUTPUT = "output"


class Supervised(Task):
    """Trains on `loss(model(*inputs), *targets)`.

    A sample is a dict of arrays with these names, or a tuple of the inputs and then the targets.
    The model returns a tensor, or a tuple or a dict of tensors. A PyTorch model gets the inputs
    by name, if its `forward` has all those names.

    Args:
        loss: A function of tensors. It returns the batch's mean, or `(sum, count)`.
        metrics: Functions like `loss`, but of NumPy arrays that hold the whole validation set.
        targets: A name that is also among `inputs` stands for that input, as for an autoencoder.
        maximize: The metric whose highest value makes a checkpoint the best.
        minimize: Or its lowest. With neither, it is the lowest loss.
    """

    def __init__(
        self,
        loss: Loss,
        metrics: Mapping[str, Metric] | None = None,
        *,
        inputs: Sequence[str] | str = ("x",),
        targets: Sequence[str] | str = ("y",),
        maximize: str | None = None,
        minimize: str | None = None,
    ) -> None:
        require(callable(loss), "The task's loss", repr(loss), "a function of tensors")
        self.inputs, self.targets = _names(inputs), _names(targets)
        distinct = 0 < len(self.inputs) == len(set(self.inputs))
        require(distinct, "The task's inputs", self.inputs, "one or more distinct names")
        self._loss = loss
        self._metrics = Metrics(metrics or {}, taken=())
        both = f"{maximize}, and minimize is {minimize}"
        require(not (maximize and minimize), "maximize", both, "only one of them")
        self._best, self._sign = (maximize, 1) if maximize else (minimize or "loss", -1)
        known = ["loss", *(metrics or {})]
        require(self._best in known, "The best metric", self._best, f"one of {', '.join(known)}")

    def collate(self, samples: Sequence[Sample]) -> Batch:
        names = list(dict.fromkeys(self.inputs + self.targets))
        rows = [_fields(sample, names) for sample in samples]
        return {name: stacked(name, [to_array(row[name]) for row in rows]) for name in names}

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if isinstance(model, ImportedModule) and {*self.inputs} <= {*model.argument_names}:
            # A tokenizer's order is not that of the model's arguments.
            result = model(**{name: inputs[name] for name in self.inputs})
        else:
            result = model(*(inputs[name] for name in self.inputs))
        if isinstance(result, tuple | list):
            outputs = dict(zip(_numbered(len(result)), result, strict=True))
        else:
            outputs = dict(result) if isinstance(result, Mapping) else {_OUTPUT: result}
        rows = inputs[self.inputs[0]].shape[:1]
        for name, output in outputs.items():
            if not isinstance(output, Tensor) or output.shape[:1] != rows:
                found = output.spec if isinstance(output, Tensor) else f"a {type(output).__name__}"
                raise ShapeError(
                    f"The model's {name} is {found}, for a batch of {rows[0]}.",
                    "Return tensors with one row for each sample: one, or a flat tuple or dict.",
                )
        if shared := outputs.keys() & inputs.keys():
            raise ShapeError(
                f"{min(shared)!r} names both an input and an output, which an export cannot have.",
                "Rename one of them.",
            )
        return outputs

    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        result = self._loss(_as_returned(outputs), *(batch[name] for name in self.targets))
        return sum_and_count(result, len(next(iter(outputs.values()))))

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> dict[str, Tally]:
        return self._metrics.tally(outputs, [batch[name] for name in self.targets])

    def device_targets(self) -> Sequence[str] | None:
        on_host = self._metrics.functions or overrides(self, Supervised, "loss", "tally")
        return None if on_host else self.targets

    def check_tallies(self, first_tallies: Callable[[], Tallies]) -> None:
        if self._metrics.functions:
            join_batches(first_tallies())

    def metrics(self, tallies: Tallies) -> dict[str, Any]:
        return self._metrics.measure(tallies, _as_returned)

    def score(self, metrics: Mapping[str, Any]) -> float:
        value = metrics[self._best]
        return -np.inf if value is None else self._sign * float(value)

    def describe(self) -> dict[str, Any]:
        best = f"{'highest' if self._sign > 0 else 'lowest'} {self._best}"
        return {"name": "supervised", "loss": name_of(self._loss), "best": best}


def _names(names: Sequence[str] | str) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _numbered(count: int) -> list[str]:
    return [f"{_OUTPUT}_{place}" for place in range(count)]


def _as_returned(outputs: Mapping[str, T]) -> T | tuple[T, ...] | dict[str, T]:
    """The names alone tell the form, so that a stored graph can be scored without its model."""
    if list(outputs) == [_OUTPUT]:
        return outputs[_OUTPUT]
    return tuple(outputs.values()) if list(outputs) == _numbered(len(outputs)) else dict(outputs)


def _fields(sample: Sample, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(sample, Mapping):
        if all(name in sample for name in names):
            return sample
        found = f"the keys {list(sample)}"
    else:
        values = sample if isinstance(sample, tuple | list) else (sample,)
        if len(values) == len(names):
            return dict(zip(names, values, strict=True))
        found = f"{len(values)} part(s)"
    raise DataError(
        f"A sample has {found}, but the task takes {list(names)}.",
        "Name its parts with the task's inputs= and targets=.",
    )
