"""The model as it is to be exported: with its batch size, and what goes inside the graph."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from unitrain import ops
from unitrain.data import Batch, Preprocessing
from unitrain.errors import ConfigError, require
from unitrain.export.config import ExportConfig
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel, with_sizes
from unitrain.graph.tracer import Tracer
from unitrain.inference import ExportMetadata
from unitrain.inference.metadata import PROBABILITIES
from unitrain.ops.free_sizes import ANY_BATCH, Length
from unitrain.ops.selection import SELECTION_OPS
from unitrain.ops.spec import Array, Spec
from unitrain.ops.tensors import Tensor
from unitrain.tasks.ending import Ending


class Deployable:
    """`settings` go into the metadata. Its methods take the batches that `model` takes."""

    def __init__(
        self,
        model: FrozenModel,
        task: Mapping[str, Any],
        config: ExportConfig,
        settings: Mapping[str, Any],
        fixes_lengths: bool = False,
        ending: Ending | None = None,
    ) -> None:
        if config.softmax and "logits" not in model.graph.outputs:
            raise ConfigError("export.softmax needs a model that returns logits.", "Leave it out.")
        self._model, self.ending = model, ending
        self._softmax = config.softmax
        self._statistics: Array | None = None
        if config.normalise:
            preprocessing = _preprocessing_of(task)
            statistics = 255 * np.array([preprocessing.mean, preprocessing.std])
            self._statistics = statistics.reshape(2, 1, -1, 1, 1).astype(np.float32)
            task = {**task, "preprocessing": _to_pixels(preprocessing).to_json()}
        self.lengths = lengths = model.graph.lengths
        """Those of the checkpoint. The export's own are in its graph, unless they are fixed."""
        self.fixed_lengths = _fixed_lengths(lengths, config.length, fixes_lengths)
        specs = with_sizes(
            {name: value.spec for name, value in model.graph.inputs.items()},
            lengths if self.fixed_lengths else {},
            self.fixed_lengths,
            _batch_size(model, config.batch_size),
        )
        for name, (shape, dtype) in ending.specs.items() if ending else ():
            specs[name] = Spec((_batch_size(model, config.batch_size), *shape), dtype)
        # The model's own composites are decomposed, but a format may have the ending's.
        tracer = Tracer(
            model.variables,
            fuses=lambda call: call.op in SELECTION_OPS,
            lengths=None if self.fixed_lengths else lengths,
        )
        self.graph = tracer.trace(self._wrapped, specs)
        self.metadata = dataclasses.replace(ExportMetadata.of(self.graph, task), settings=settings)

    @functools.cached_property
    def weights(self) -> dict[str, Array]:
        return self._model.weights()

    def inputs_for(self, batch: Batch) -> Batch:
        """Return what the exported graph takes in place of `batch`."""
        batch = {**batch, **self.ending.inputs_for(batch)} if self.ending else batch
        inputs = {
            name: np.asarray(batch[name], value.spec.dtype)
            for name, value in self.graph.inputs.items()
        }
        if self._statistics is not None:
            mean, std = self._statistics
            inputs["image"] = inputs["image"] * std + mean
        return inputs

    def expected_outputs(self, batch: Batch) -> dict[str, Array]:
        """Compute them from the checkpoint's own graph, with NumPy. They leave out the ending."""
        outputs = on_host(lambda **inputs: self._with_softmax(self._model(**inputs)))(
            **{name: batch[name] for name in self._model.graph.inputs}
        )
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _wrapped(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        if self._statistics is not None:
            mean, std = self._statistics
            inputs["image"] = (inputs["image"] - ops.tensor(mean)) * ops.tensor(1 / std)
        outputs = self._with_softmax(self._model(**inputs))
        return self.ending.apply(outputs, inputs) if self.ending else outputs

    def _with_softmax(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        if self._softmax:
            logits = outputs.pop("logits")
            # An image of logits has its classes as channels.
            outputs[PROBABILITIES] = ops.softmax(logits, 1 if logits.ndim == 4 else -1)
        return outputs


def _batch_size(model: FrozenModel, asked: int | None) -> int:
    fixed = model.graph.fixed_batch
    if fixed and asked not in (None, fixed):
        raise ConfigError(
            f"export.batch_size is {asked}, but the model computes with its batch size of {fixed}.",
            "Leave export.batch_size out.",
        )
    return fixed or asked or ANY_BATCH


def _fixed_lengths(lengths: Mapping[str, Length], asked: int | None, must: bool) -> dict[str, int]:
    if asked is None:
        return {n: max(filter(each.allows, each.seen)) for n, each in lengths.items() if must}
    if not lengths:
        raise ConfigError(
            "export.length is set, but the model has no free length.", "Leave it out."
        )
    for length in lengths.values():
        require(length.allows(asked), "export.length", asked, length.in_words())
    return dict.fromkeys(lengths, asked)


def _preprocessing_of(task: Mapping[str, Any]) -> Preprocessing:
    if not task.get("preprocessing"):
        raise ConfigError(
            "export.normalise is set, but the model does not say how its input is normalised.",
            "Leave it out, or train with a task that is given its preprocessing.",
        )
    return Preprocessing.from_json(task["preprocessing"])


def _to_pixels(preprocessing: Preprocessing) -> Preprocessing:
    """Keep the geometry, and leave the values from 0 to 255."""
    channels = preprocessing.channels
    return dataclasses.replace(preprocessing, mean=(0.0,) * channels, std=(1 / 255,) * channels)
