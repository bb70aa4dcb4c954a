"""Each node alone, on operands that are the same on both sides.

The side that leads computes them and leaves them in the recording. So an error found here is the
node's own, and not one that it inherits.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from unitrain.ops.spec import Array
from unitrain.parity.layout import Layout, Part
from unitrain.parity.probe import Prober, Results
from unitrain.parity.readings import Place, Reading, noise_of
from unitrain.parity.recording import Recording
from unitrain.parity.sketch import Sketch, perturbed, scatter

# The noise of a few numbers may be small by luck, so those nodes are run more often.
_REPEATS, _REPEATS_IF_SMALL, _SMALL = 1, 6, 64
_TIE_BREAK = 1e-3


def operands_of(part: Part, known: Mapping[str, Array], recording: Recording) -> list[Array]:
    return [known[key] if key in known else recording[key] for key in part.keys]


def given_values(layout: Layout, inputs: Mapping[str, Array]) -> dict[str, Array]:
    graph = layout.graph
    known = {layout.key(value): array for value, array in graph.constants.items()}
    return known | {layout.key(value): inputs[name] for name, value in graph.inputs.items()}


def cotangent_of(part: Part) -> Array | None:
    """Random numbers test a gradient in all directions, and need no room in the recording."""
    if not part.setting.watched:
        return None
    return scatter(part.node.outputs[0].spec.shape, "cotangent", part.depth)


def without_ties(part: Part, operands: list[Array]) -> list[Array]:
    """Frameworks may give a window's gradient to any of its equal maxima, and all are right."""
    if part.node.op != "max_pool2d" or not part.setting.watched:
        return operands
    (x,) = operands
    size = np.abs(x[np.isfinite(x)]).max(initial=0) or 1
    return [x + np.float32(_TIE_BREAK * size) * scatter(x.shape, "ties", part.depth)]


class NodeWalk:
    def __init__(
        self, layout: Layout, prober: Prober, recording: Recording, rounding: float, leads: bool
    ) -> None:
        self._layout = layout
        self._prober = prober
        self._recording = recording
        self._rounding = rounding
        self._leads = leads

    def readings(self, inputs: Mapping[str, Array]) -> Iterator[tuple[Place, Reading]]:
        layout, recording = self._layout, self._recording
        known = given_values(layout, inputs)
        last_use = {key: p.depth for p in layout.parts for key in (*p.keys, *p.conditions)}
        # The following side's own results, from which the error that a node inherits is told.
        own: dict[str, Array] = {}
        for part in layout.parts:
            if not all(recording[key] for key in part.conditions):
                continue
            operands, cotangent = operands_of(part, known, recording), cotangent_of(part)
            probed = without_ties(part, operands)
            results = chained = self._prober(part.setting, probed, cotangent)
            carries = not self._leads and part.phase != "update"
            if probed is not operands or (carries and own.keys() & part.keys):
                mine = [own.get(key, x) for key, x in zip(part.keys, operands, strict=True)]
                chained = self._prober(part.setting, mine, cotangent)
            for position, key in part.results.items():
                array = chained.output if position is None else chained.written[position]
                if key in last_use and array is not None and (self._leads or carries):
                    (recording if self._leads else own)[key] = array
            for key in part.keys:
                if last_use[key] == part.depth:
                    own.pop(key, None)
            carried = chained.output if carries and probed is operands else None
            yield from self._read(part, probed, cotangent, results, carried)

    def _read(
        self,
        part: Part,
        operands: list[Array],
        cotangent: Array | None,
        results: Results,
        carried: Array | None,
    ) -> Iterator[tuple[Place, Reading]]:
        tensors = self._by_place(part, results)
        sketches = {place: Sketch.of(tensor) for place, tensor in tensors.items()}
        floats = [place for place, tensor in tensors.items() if tensor.dtype.kind == "f"]
        distances: dict[Place, list[float]] = {place: [] for place in floats}
        small = any(tensors[place].size < _SMALL for place in floats)
        for repeat in range((_REPEATS_IF_SMALL if small else _REPEATS) if floats else 0):
            again = self._by_place(part, self._run_perturbed(part, operands, cotangent, repeat))
            for place in floats:
                distances[place].append(Sketch.of(again[place]).distance(sketches[place]))
        before = {self._written(part, n): Sketch.of(operands[n]) for n in results.written}
        for place, sketch in sketches.items():
            yield (
                place,
                Reading(
                    sketch.since(before[place]) if place in before else sketch,
                    sketch.norm if place in floats else 0.0,
                    noise_of(distances.get(place, ())),
                    Sketch.of(carried)
                    if carried is not None and place.tensor == "output"
                    else None,
                ),
            )

    def _run_perturbed(
        self, part: Part, operands: list[Array], cotangent: Array | None, repeat: int
    ) -> Results:
        # A constant is exact, and an exponent of 2 that moved would have no real result.
        constants = self._layout.graph.constants
        moved = [
            x if value in constants else perturbed(x, self._rounding, part.depth, repeat, position)
            for position, (value, x) in enumerate(zip(part.node.inputs, operands, strict=True))
        ]
        if cotangent is not None:
            cotangent = perturbed(cotangent, self._rounding, part.depth, repeat)
        return self._prober(part.setting, moved, cotangent)

    def _by_place(self, part: Part, results: Results) -> dict[Place, Array]:
        layout, tensors = self._layout, {}
        if results.output is not None:
            tensors[layout.place(part, part.phase, "output")] = results.output
        for position, array in results.written.items():
            tensors[self._written(part, position)] = array
        for position, array in results.gradients.items():
            tensors[layout.place(part, "gradient", layout.operand_name(part, position))] = array
        return tensors

    def _written(self, part: Part, position: int) -> Place:
        phase = "buffer" if part.phase == "forward" else part.phase
        return self._layout.place(part, phase, self._layout.operand_name(part, position))
