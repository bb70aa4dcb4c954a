"""`train.detect_anomaly`: a step that goes wrong is taken again, one node at a time."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unitrain.backend import Backend
from unitrain.data import Batch
from unitrain.errors import DivergenceError
from unitrain.nn.module import load_variables
from unitrain.ops.spec import Array
from unitrain.parity.watcher import Anomaly, Watcher
from unitrain.train.step import Outcome, TrainStep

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
        self._step = step
        self._backend = backend
        self._eager_twin = eager_twin

    def __call__(self, batch: Batch, number: int, lr: float) -> Outcome:
        before = _snapshot(self._step)
        outcome = self._step(batch, number, lr)
        symptom = _symptom(outcome, before, _snapshot(self._step))
        if symptom is None:
            return outcome
        backend = copy.copy(self._backend)
        backend.eager = watcher = Watcher(self._backend.eager)
        twin = self._eager_twin(backend)
        _restore(twin, before)
        twin(batch, number, lr)
        # The caller gets the model back as it was before the step, to look into.
        _restore(self._step, before)
        anomaly = watcher.of_loss or watcher.of_gradients or watcher.of_variables
        raise _explained(f"Step {number + 1}: {symptom}.", anomaly, batch)


def _snapshot(step: TrainStep) -> _State:
    return {
        group: {name: variable.numpy() for name, variable in variables.items()}
        for group, variables in step.state().items()
    }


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
