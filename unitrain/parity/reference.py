"""Which side is right: the first differing node again, by its definition, in float64."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unitrain.errors import BackendError
from unitrain.graph.executor import FLOAT64
from unitrain.graph.function import Function
from unitrain.ops.interpreter import Call
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor
from unitrain.parity.judge import Finding
from unitrain.parity.layout import Layout, Part
from unitrain.parity.nodes import cotangents_of, given_values, operands_of, without_ties
from unitrain.parity.readings import Observation, Place, Sketch, direction_of
from unitrain.parity.recording import Plan, Recording
from unitrain.parity.whole_step import PROBED_STEP

# Central differences in float64 are right to about eight digits with this step.
_STEP = 1e-7
_DIRECTIONS = 4
_CLEARLY = 4.0

Definition = dict[int, Array]
"""Each written operand under its position, and the outputs under -1, -2 and so on."""


def _batch_norm_train(x: Array, *per_channel: Array, eps: float, momentum: float) -> Definition:
    weight, bias, running_mean, running_var = per_channel
    mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    return {
        -1: (x - mean) / np.sqrt(variance + eps) * weight[:, None, None] + bias[:, None, None],
        3: running_mean + momentum * (mean.ravel() - running_mean),
        4: running_var + momentum * (x.var((0, 2, 3), ddof=1) - running_var),
    }


def _momentum_update(
    *operands: Array, momentum: float, nesterov: bool, weight_decay: float
) -> Definition:
    parameter, velocity, gradient, lr = operands
    gradient = gradient + weight_decay * parameter
    velocity = momentum * velocity + gradient
    direction = gradient + momentum * velocity if nesterov else velocity
    return {0: parameter - lr * direction, 1: velocity}


def _adam_update(
    *operands: Array, beta1: float, beta2: float, eps: float, weight_decay: float
) -> Definition:
    parameter, mean, square, gradient, lr, beta1_power, beta2_power = operands
    mean, square = beta1 * mean + (1 - beta1) * gradient, beta2 * square + (1 - beta2) * gradient**2
    direction = mean / (1 - beta1_power) / (np.sqrt(square / (1 - beta2_power)) + eps)
    return {0: parameter * (1 - lr * weight_decay) - lr * direction, 1: mean, 2: square}


# The NumPy executor serves evaluation, and has none of these.
_WRITING: dict[str, Callable[..., Definition]] = {
    "batch_norm_train": _batch_norm_train,
    "momentum_update": _momentum_update,
    "adam_update": _adam_update,
    "assign": lambda variable, value: {0: value},
    "all_reduce": lambda x: {-1: x},
}


def _define(call: Call, operands: Sequence[Array]) -> Definition:
    if call.op in _WRITING:
        return _WRITING[call.op](*operands, **call.attrs)
    function = Function(functools.partial(PRIMITIVES[call.op].run, **call.attrs), FLOAT64)
    results = function(
        *(Tensor(*each, FLOAT64) for each in zip(call.inputs, operands, strict=True))
    )
    return {~position: y.numpy() for position, y in enumerate(results)}


def arbitrate(
    plan: Plan, recording: Recording, finding: Finding, a: Observation, b: Observation
) -> str | None:
    """Return the side that is wrong, "a" or "b", if the definition is clearly nearer the other."""
    if finding.stage != "nodes":
        return None
    step = 0 if finding.phase == "evaluation" else PROBED_STEP
    graph = step and plan.steps[step]
    layout = Layout(plan.graphs[graph], graph)
    part = next(part for part in layout.parts if part.depth == finding.depth)
    known = given_values(layout, plan.inputs(recording, graph, step, plan.lr))
    operands = [
        x.astype(np.float64) if x.dtype.kind == "f" else x
        for x in without_ties(part, operands_of(part, known, recording))
    ]
    place = Place(*(getattr(finding, name) for name in Place._fields))
    sketches = [side.readings[place].sketch for side in (a, b)]
    positions = {layout.operand_name(part, n): n for n in range(len(operands))}
    positions |= {layout.output_name(part, n): ~n for n in range(len(part.node.outputs))}
    position = positions[finding.tensor]
    try:
        with np.errstate(all="ignore"):
            if finding.phase == "gradient":
                from_a, from_b = _gradient_distances(part, operands, position, *sketches)
            else:
                right = Sketch.of(_define(part.setting.call, operands)[position])
                right = right if position < 0 else right.since(Sketch.of(operands[position]))
                from_a, from_b = (sketch.distance(right) for sketch in sketches)
    except BackendError:
        # A custom op need not have a definition in NumPy.
        return None
    return "a" if from_a > _CLEARLY * from_b else "b" if from_b > _CLEARLY * from_a else None


def _gradient_distances(
    part: Part, operands: list[Any], position: int, a: Sketch, b: Sketch
) -> list[float]:
    """Each number of a gradient's sketch is a slope in a known direction: measure it."""
    x, cotangents = operands[position], cotangents_of(part)
    floats = [~n for n, y in enumerate(part.node.outputs) if y.spec.dtype == "float32"]
    step = _STEP * (float(np.sqrt(np.mean(x * x))) or 1.0)

    def total(moved: Array) -> float:
        changed = [*operands[:position], moved, *operands[position + 1 :]]
        results = _define(part.setting.call, changed)
        return float(sum(np.sum(results[n] * c) for n, c in zip(floats, cotangents, strict=True)))

    entries = np.argsort(-np.abs(a.values - b.values))[:_DIRECTIONS]
    moves = (step * direction_of(int(entry), x.shape) for entry in entries)
    slopes = np.array([(total(x + move) - total(x - move)) / (2 * step) for move in moves])
    if part.node.op == "detach":
        slopes[:] = 0
    return [Sketch(x.values[entries], x.pattern).distance(Sketch(slopes)) for x in (a, b)]
