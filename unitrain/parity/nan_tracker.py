"""`train.detect_anomaly`: a step that goes wrong is repeated one node at a time."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unitrain.backend import Backend, EagerRuntime, Slot
from unitrain.data import Batch
from unitrain.engine.step import Outcome, TrainStep
from unitrain.errors import DivergenceError
from unitrain.nn.module import load_variables
from unitrain.ops.interpreter import Call, Handle, current
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array, Spec


class Anomaly(NamedTuple):
    number: int
    """Counts up in the order in which they arose."""
    value: str
    """What was made: "a NaN" or "an infinity"."""
    phase: str
    op: str
    module: str
    source: str
    operands: list[str]
    passed_on: bool
    """Whether it is only an infinity that an operand was given, as a mask is."""


class _Entry(NamedTuple):
    call: Call
    inputs: Sequence[Handle]
    outputs: Sequence[Handle]
    module: str
    source: str


def _is_float(spec: Spec) -> bool:
    return "float" in spec.dtype


def _earliest(anomalies: Sequence[Anomaly | None]) -> Anomaly | None:
    return min(filter(None, anomalies), default=None)


class NanTracker(EagerRuntime):
    """Looks at every result, and knows where each NaN or infinity came from.

    A value that is masked before it does harm is not blamed: each is followed to its end.
    """

    def __init__(self, runtime: EagerRuntime) -> None:
        self.of_loss: Anomaly | None = None
        self.of_gradients: Anomaly | None = None
        self.of_variables: Anomaly | None = None
        self._runtime = runtime
        self._phase = "forward"
        self._count = 0
        self._tape: list[_Entry] = []
        # By id. The handle is kept, or a later one could take its id.
        self._origins: dict[int, tuple[Handle, Anomaly]] = {}

    def allocate(self, array: Array) -> Slot:
        return self._runtime.allocate(array)

    def upload(self, array: Array) -> Handle:
        return self._runtime.upload(array)

    def read(self, handle: Handle) -> Array:
        return self._runtime.read(handle)

    def attach_gradient(
        self, outputs: Sequence[Handle], inputs: Sequence[Handle], backward: object
    ) -> Sequence[Handle]:
        """The tape holds every value anyway, and follows each by its handle."""
        return outputs

    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        writes = PRIMITIVES[call.op].writes if call.op in PRIMITIVES else ()
        # Read now, since the op is about to change some of them.
        before = self._values(inputs, call.inputs) if writes else None
        outputs = self._runtime.apply(call, inputs)
        entry = _Entry(call, inputs, outputs, current().module_path(), current().source())
        if self._phase == "forward":
            self._tape.append(entry)
        inherited = _earliest([self._origin(handle) for handle in inputs])
        for handle, value in zip(outputs, self._values(outputs, call.outputs), strict=True):
            if anomaly := self._blame(value, inherited, entry, self._phase, before):
                self._origins[id(handle)] = handle, anomaly
        for position in writes:
            if before and np.isfinite(before[position]).all():
                (value,) = self._values([inputs[position]], [call.inputs[position]])
                phase = "buffer" if self._phase == "forward" else self._phase
                anomaly = self._blame(value, inherited, entry, phase, before)
                self.of_variables = _earliest([self.of_variables, anomaly])
        return outputs

    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        ends: list[Handle] = []

        def noted(placeholders: Sequence[Handle]) -> Handle:
            ends.extend([*placeholders, loss_of(placeholders)])
            return ends[-1]

        self._phase, self._tape = "forward", []
        gradients = self._runtime.differentiate(noted, inputs)
        self._phase = "update"
        *placeholders, loss = ends
        self.of_loss = self.of_loss or self._origin(loss)
        if not (self.of_loss or self.of_gradients or self._all_finite(gradients)):
            self.of_gradients = self._walk_back(loss, placeholders)
        return gradients

    def _walk_back(self, loss: Handle, placeholders: Sequence[Handle]) -> Anomaly | None:
        """Take the backward pass again, one node at a time."""
        active = set(map(id, placeholders))
        for entry in self._tape:
            if entry.call.op != "detach" and active & set(map(id, entry.inputs)):
                pairs = zip(entry.outputs, entry.call.outputs, strict=True)
                active.update(id(handle) for handle, spec in pairs if _is_float(spec))
        flows: dict[int, tuple[Array, Anomaly | None]] = {id(loss): (np.ones((), "f4"), None)}
        for entry in reversed(self._tape):
            arriving = {n: flows.pop(id(y)) for n, y in enumerate(entry.outputs) if id(y) in flows}
            watched = [n for n, handle in enumerate(entry.inputs) if id(handle) in active]
            if not arriving or not watched:
                continue
            inherited = _earliest([anomaly for _, anomaly in arriving.values()])
            cotangents = {n: cotangent for n, (cotangent, _) in arriving.items()}
            for n, gradient in zip(watched, self._pull(entry, watched, cotangents), strict=True):
                earlier, blamed = flows.get(id(entry.inputs[n]), (np.float32(0), None))
                with np.errstate(all="ignore"):
                    total = np.asarray(earlier + gradient)
                anomaly = self._blame(total, _earliest([inherited, blamed]), entry, "gradient")
                flows[id(entry.inputs[n])] = total, anomaly
        return _earliest([flows[id(x)][1] for x in placeholders if id(x) in flows])

    def _pull(self, entry: _Entry, watched: list[int], cotangents: dict[int, Array]) -> list[Array]:
        call, run = entry.call, self._run
        if call.op == "all_reduce":
            # The other ranks may not be waiting here.
            return list(cotangents.values())

        def weighted(placeholders: Sequence[Handle]) -> Handle:
            replaced = dict(zip(watched, placeholders, strict=True))
            operands = [replaced.get(n, handle) for n, handle in enumerate(entry.inputs)]
            outputs, total = self._runtime.apply(call, operands), None
            for n, cotangent in cotangents.items():
                row, one = Spec((cotangent.size,), "float32"), Spec((), "float32")
                spec = Spec(cotangent.shape, "float32")
                y = run(
                    "reshape", [self._widened(outputs[n], call.outputs[n])], spec, row, shape=(-1,)
                )
                y = run("multiply", [y, self.upload(cotangent.reshape(-1))], row, row)
                y = run("sum", [y], row, one, axes=(0,), keepdims=False)
                total = y if total is None else run("add", [total, y], one, one)
            return total

        gradients = self._runtime.differentiate(weighted, [entry.inputs[n] for n in watched])
        return self._values(gradients, [call.inputs[n] for n in watched])

    def _run(
        self, op: str, operands: list[Handle], spec: Spec, out: Spec, **attrs: object
    ) -> Handle:
        return self._runtime.apply(Call(op, attrs, (spec,) * len(operands), (out,)), operands)[0]

    def _widened(self, handle: Handle, spec: Spec) -> Handle:
        if not _is_float(spec) or spec.dtype == "float32":
            return handle
        return self._run("cast", [handle], spec, Spec(spec.shape, "float32"), dtype="float32")

    def _values(self, handles: Sequence[Handle], specs: Sequence[Spec]) -> list[Array]:
        return [self.read(self._widened(*pair)) for pair in zip(handles, specs, strict=True)]

    def _all_finite(self, handles: Sequence[Handle]) -> bool:
        return all(np.isfinite(self.read(handle)).all() for handle in handles)

    def _origin(self, handle: Handle) -> Anomaly | None:
        return self._origins.get(id(handle), (None, None))[1]

    def _blame(
        self,
        result: Array,
        inherited: Anomaly | None,
        entry: _Entry,
        phase: str,
        operands: list[Array] | None = None,
    ) -> Anomaly | None:
        if np.isfinite(result).all():
            return None
        is_nan = bool(np.isnan(result).any())
        if inherited and not (inherited.passed_on and is_nan):
            return inherited
        operands = operands or self._values(entry.inputs, entry.call.inputs)
        self._count += 1
        return Anomaly(
            self._count,
            "a NaN" if is_nan else "an infinity",
            phase,
            entry.call.op,
            entry.module,
            entry.source,
            list(map(_described, operands)),
            phase != "gradient" and not is_nan and any(np.isinf(x).any() for x in operands),
        )


def _described(array: Array) -> str:
    numbers = array[~np.isnan(array)]
    if not array.ndim:
        return f"{array.item():.3g}"
    span = f" from {numbers.min():.3g} to {numbers.max():.3g}" if numbers.size else ""
    nans = f", {array.size - numbers.size} of them NaN" if numbers.size < array.size else ""
    return f"{'x'.join(map(str, array.shape))} values{span}{nans}"


_State = dict[str, dict[str, Array]]

_WHERE = {
    "forward": "in its output",
    "buffer": "in a buffer",
    "gradient": "in its gradient",
    "update": "in the update",
}


class AnomalyDetector:
    """Takes the place of `step`. `eager_twin` builds the same step in eager mode on a backend."""

    def __init__(
        self, step: TrainStep, backend: Backend, eager_twin: Callable[[Backend], TrainStep]
    ) -> None:
        self._step, self.loss_scale = step, step.loss_scale
        self._backend = backend
        self._eager_twin = eager_twin

    def __call__(self, batch: Batch, number: int, lr: float) -> Outcome:
        before = self._step.state_arrays()
        outcome = self._step(batch, number, lr)
        symptom = _symptom(outcome, before, self._step.state_arrays())
        if symptom is None:
            return outcome
        backend = copy.copy(self._backend)
        backend.eager = tracker = NanTracker(self._backend.eager)
        twin = self._eager_twin(backend)
        _restore(twin, before)
        twin.host_masks = self._step.host_masks
        twin(batch, number, lr)
        # The caller gets the model back as it was before the step, to look into.
        _restore(self._step, before)
        anomaly = tracker.of_loss or tracker.of_gradients or tracker.of_variables
        raise _explained(f"Step {number + 1}: {symptom}.", anomaly, batch)


def _restore(step: TrainStep, state: _State) -> None:
    for group, variables in step.state().items():
        load_variables(variables, state[group])


def _symptom(outcome: Outcome, before: _State, after: _State) -> str | None:
    if not math.isfinite(loss := outcome.loss.item()):
        return f"the loss is {loss}"
    # A loss scale finds its level by overflowing, until it can fall no further.
    if not outcome.updated and before.get("loss_scale", {}).get("scale", 1) <= 1:
        return "a gradient is not finite"
    for group, arrays in after.items():
        for name in _not_finite(arrays):
            if np.isfinite(before[group][name]).all():
                return f"{name} ({group}) is no longer finite"
    return None


def _not_finite(arrays: Mapping[str, Any]) -> list[str]:
    return [name for name, array in arrays.items() if not np.isfinite(array).all()]


def _explained(symptom: str, anomaly: Anomaly | None, batch: Batch) -> DivergenceError:
    lines = [symptom]
    if anomaly:
        where = ", in ".join(filter(None, [anomaly.source, anomaly.module]))
        made = f"{anomaly.op} is the first to give {anomaly.value}, {_WHERE[anomaly.phase]}."
        lines.append(f"{where}: {made}" if where else made)
        lines += [f"  operand {n}: {text}" for n, text in enumerate(anomaly.operands, 1)]
    if given := _not_finite(batch):
        lines.append(f"The batch's {' and '.join(given)} already holds values that are not finite.")
        remedy = "Find those samples, and mend them or leave them out."
    elif anomaly is None:
        lines.append("Taken again one op at a time, no op of unitrain's made such a value.")
        remedy = (
            "It may come from a wrapped Cell or Layer, from the device's own random numbers, or "
            "from the compiled graph. For the last, compare this side with its eager mode."
        )
    elif anomaly.op == "all_reduce":
        remedy = "It comes from another rank, whose log names the node."
    else:
        remedy = (
            "If the operands are out of the op's range, clamp them or add an epsilon. "
            "If they are huge, lower optimizer.lr or set train.clip_norm."
        )
    return DivergenceError("\n".join(lines), remedy)
