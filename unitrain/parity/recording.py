"""The file through which one side hands its graphs, inputs and results to the other.

So no side needs the user's code. It is a zip of JSON and NumPy arrays, written and read one array
at a time, and never unpickled.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from unitrain import ops
from unitrain.data import Batch, Dataset, Loader
from unitrain.engine.evaluation import Predict, predict_batch
from unitrain.errors import BackendError, CheckpointError, ConfigError, ModelError
from unitrain.graph.executor import on_host
from unitrain.graph.rng import RngKey
from unitrain.graph.tracer import Tracer, keep_composites
from unitrain.interop.wrap_native import natives_in
from unitrain.nn import Module, Parameter
from unitrain.nn.modes import keeping_modes
from unitrain.ops import ir
from unitrain.ops.ir import Graph
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array, Spec, as_array
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable
from unitrain.optim import Optimizer
from unitrain.parity.config import CompareConfig
from unitrain.parity.readings import Observation, Place, Reading, Sketch
from unitrain.tasks import Task
from unitrain.utils.files import writing
from unitrain.utils.lazy_tensor import BFLOAT16

FORMAT = 2
# Unlike np.load and np.save, it streams. It has no type annotations.
_npy: Any = np.lib.format
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


class Recording:
    def __init__(self, path: Path, mode: Literal["r", "w", "a"] = "r") -> None:
        self.path = path
        with self.reading() if mode == "r" else writing(path):
            self._zip = zipfile.ZipFile(path, mode)
        if mode == "w":
            self.put_document("format", FORMAT)
        elif (version := self.document("format")) not in range(1, FORMAT + 1):
            self._zip.close()
            raise CheckpointError(
                f"{path} has format {version}; this unitrain reads up to {FORMAT}.",
                "Upgrade unitrain.",
            )

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self.path):
            self._zip.close()

    def __getitem__(self, name: str) -> Array:
        with self.reading(), self._zip.open(f"{name}.npy") as file:
            array = np.asarray(_npy.read_array(file, allow_pickle=False))
        # The format has no name for bfloat16, and holds it as two raw bytes.
        return array.view(BFLOAT16) if array.dtype == "V2" else array

    def __setitem__(self, name: str, array: Array) -> None:
        with writing(self.path), self._zip.open(f"{name}.npy", "w", force_zip64=True) as file:
            _npy.write_array(file, array, allow_pickle=False)

    def document(self, name: str) -> Any:
        with self.reading():
            return json.loads(self._zip.read(f"{name}.json"))

    def put_document(self, name: str, document: Any) -> None:
        with writing(self.path):
            self._zip.writestr(f"{name}.json", json.dumps(document), zipfile.ZIP_DEFLATED)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turn whatever a damaged file causes into an error with a remedy."""
        try:
            yield
        except (OSError, *_DAMAGE) as error:
            raise CheckpointError(
                f"{self.path} cannot be read as a recording: {error}.",
                "Copy it again, whole, or write a new one with compare.record=FILE.",
            ) from error

    def put_observation(self, observation: Observation) -> None:
        readings = observation.readings
        self["sketches"] = np.concatenate([each.sketch.values for each in readings.values()])
        rows = [
            [place, each.sketch.values.size, each.sketch.pattern, each.magnitude, each.noise]
            for place, each in readings.items()
        ]
        self.put_document("observation", {**vars(observation), "readings": rows})

    def observation(self) -> Observation:
        document, values, start = self.document("observation"), self["sketches"], 0
        with self.reading():
            readings = {}
            for place, size, pattern, magnitude, noise in document["readings"]:
                sketch = Sketch(values[start : (start := start + size)], pattern)
                readings[Place(*place)] = Reading(sketch, float(magnitude), float(noise))
            return Observation(**{**document, "readings": readings})


LR_INPUT = "rate:0"
"""The input that carries the learning rate."""


@dataclass(frozen=True)
class Plan:
    """The arrays stay in the recording: `start/VARIABLE` and `batch STEP/NAME`."""

    about: dict[str, Any]
    """The model's class, the seed and the like, for the report."""
    task: dict[str, Any]
    seed: int
    lr: float
    graphs: list[Graph]
    """The evaluation graph, and then a training graph for each shape of batch."""
    draws: list[dict[str, tuple[str, int]]]
    steps: list[int]
    """The graph of each step."""
    parameters: list[str]
    optimizer_state: list[str]
    digest: str
    """Plans with the same digest can share compiled programs."""

    def inputs(self, recording: Recording, graph: int, step: int, lr: float = 0.0) -> Batch:
        def value(name: str, spec: Spec) -> Array:
            if key := self.draws[graph].get(name):
                return RngKey(self.seed, step).uniform(spec.shape, key)
            return as_array(lr) if name == LR_INPUT else recording[f"batch {step}/{name}"]

        return {name: value(name, x.spec) for name, x in self.graphs[graph].inputs.items()}

    @classmethod
    def read(cls, recording: Recording) -> Plan:
        document = recording.document("plan")
        with recording.reading():
            graphs = [
                Graph.from_json(graph, {key: recording[f"graph {number}/{key}"] for key in keys})
                for number, (graph, keys) in enumerate(document["graphs"])
            ]
            plan = cls(**{**document, "graphs": graphs})
        if unknown := plan.ops - {*PRIMITIVES, *ir.REGIONS}:
            raise CheckpointError(
                f"{recording.path} has ops that are not known here: {', '.join(sorted(unknown))}.",
                "Use the unitrain that wrote it. For custom ops, call compare_recording from a "
                "script that imports them: a recording holds no code.",
            )
        return plan

    @property
    def ops(self) -> set[str]:
        return {node.op for graph in self.graphs for node in ir.walk(graph.nodes)}


class _PlanTracer(Tracer):
    def read(self, handle: object) -> Array:
        try:
            return super().read(handle)
        except ModelError as error:
            remedy = "compare needs one graph, in eager mode too. Choose with ops.where."
            raise ModelError(error.cause, remedy) from None


@contextlib.contextmanager
def _set_to(model: Module, training: bool) -> Iterator[None]:
    with keeping_modes(model):
        model.train(training)
        yield


def _outputs_on_host(predict: Predict, graph: Graph, task: Task, batch: Batch) -> Batch:
    function = on_host(predict)
    function.draws = RngKey()
    try:
        return predict_batch(function, task, batch)
    except BackendError:
        # A custom op need not run on NumPy. The task then learns the outputs' shapes only.
        return {name: np.zeros(*value.spec) for name, value in graph.outputs.items()}


def write_plan(
    recording: Recording,
    model: Module,
    optimizer: Optimizer,
    task: Task,
    dataset: Dataset,
    seed: int,
    config: CompareConfig,
) -> None:
    if not isinstance(model, Module) or natives_in(model):
        raise ModelError(
            f"The model, a {type(model).__name__}, is not made of unitrain's own modules only.",
            "compare needs a neutral graph, which a framework's Cell or Layer does not have. "
            "Write it as a unitrain Module, with a custom op for what the ops lack.",
        )
    trained = model.init(seed).trainable_parameters()
    if not trained:
        raise ConfigError("The model has no trainable parameter.", "Freeze fewer of them.")
    slots = {f"optimizer.{name}": slot for name, slot in optimizer.variables(trained).items()}
    variables: dict[str, Variable] = {**model.variables(), **slots}
    tracers: list[Tracer] = []

    def trace(function: Callable[..., Mapping[str, Tensor]], batch: Batch) -> int:
        tracers.append(tracer := _PlanTracer(variables, RngKey(seed), fuses=keep_composites))
        tracer.trace(function, {name: Spec.of(array) for name, array in batch.items()})
        # A task may bring variables too, such as a teacher's.
        variables.update(tracer.variables)
        return len(tracers) - 1

    def predict(**inputs: Tensor) -> dict[str, Tensor]:
        return task.predict(model, inputs)

    def step(**batch: Tensor) -> dict[str, Tensor]:
        def mean_loss() -> Tensor:
            outputs = task.training_outputs(model, {name: batch[name] for name in task.inputs})
            total, count = task.loss(outputs, batch)
            count = ops.tensor(count, "float32")
            return total / ops.where(count == 0, 1.0, count)

        rate = batch.pop(LR_INPUT)
        loss, gradients = ops.value_and_grad(mean_loss, trained)
        finite = ops.all_finite(*gradients.values())
        ops.when(finite, lambda: optimizer.step(trained, gradients, rate))
        return {"": loss, **gradients}

    size = max(1, min(config.batch_size, len(dataset)))
    loader = Loader(dataset, size, collate=task.collate, seed=seed)
    steps, graph_of_shapes = [], {}
    for number, loaded in enumerate(loader.train_batches(0, config.steps)):
        batch = {name: as_array(array) for name, array in loaded.items()}
        if number == 0:
            with _set_to(model, training=False):
                trace(predict, {name: batch[name] for name in task.inputs})
                task.prepare(_outputs_on_host(predict, tracers[0].graph, task, batch))
        shapes = tuple((name, Spec.of(array)) for name, array in batch.items())
        if shapes not in graph_of_shapes:
            with _set_to(model, training=True):
                graph_of_shapes[shapes] = trace(step, {**batch, LR_INPUT: as_array(0.0)})
        steps.append(graph_of_shapes[shapes])
        for name, array in batch.items():
            recording[f"batch {number}/{name}"] = array
    used = {name: variable for tracer in tracers for name, variable in tracer.variables.items()}
    for name, variable in used.items():
        recording[f"start/{name}"] = variable.numpy()
    graphs, digest = _write_graphs(recording, [tracer.graph for tracer in tracers])
    shown = {name: list(tracers[0].graph.inputs[name].spec.shape) for name in task.inputs}
    about = {"model": type(model).__name__, "optimizer": type(optimizer).__name__}
    plan = Plan(
        about | {"inputs": shown, "seed": seed},
        task.describe(),
        seed,
        float(optimizer.lr),
        [],
        [tracer.draw_keys for tracer in tracers],
        steps,
        [name for name, variable in used.items() if isinstance(variable, Parameter)],
        list(slots),
        digest,
    )
    recording.put_document("plan", {**vars(plan), "graphs": graphs})


def _write_graphs(recording: Recording, graphs: list[Graph]) -> tuple[list[Any], str]:
    documents, digest = [], hashlib.sha256()
    for number, graph in enumerate(graphs):
        document, constants = graph.to_json()
        documents.append([document, list(constants)])
        digest.update(repr(document).encode())
        for key, array in constants.items():
            recording[f"graph {number}/{key}"] = array
            digest.update(array.tobytes())
    return documents, digest.hexdigest()
