"""Running a program on unitrain: on a backend in either mode, or forward through an export."""

import contextlib
import functools
import logging
import os
import tempfile
from pathlib import Path
from unittest import mock

import onnxruntime

import unitrain
from tests.programs.oracle import mismatch
from tests.programs.program import CALLS, names_in, run
from unitrain import Device, nn, ops, optim
from unitrain.backend import providers
from unitrain.export.onnx_writer import to_onnx
from unitrain.graph import differentiation, splitting
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.tracer import Tracer
from unitrain.ops.spec import Spec

ROUTES = (
    "graph",
    "eager",
    "plain-graph",
    "plain-eager",
    "large-graph",
    "split-graph",
    "backward-graph",
    "recompute-graph",
    "recompute-eager",
)
EXPORTS = ("export", "onnx")
_AS_IF_LARGE = {
    "mindspore": {"lean.FEWEST": 0, "winograd.is_faster": lambda call: True},
    "paddle": {"lean.FEWEST": 0, "feature_maps.FEWEST": 0, "onednn_cache.MOST_BYTES": 0},
}


class Unitrain:
    ops = ops

    def __init__(self, program):
        self._program = program
        kind, settings = program.optimizer
        self._optimizer = getattr(optim, kind)(**settings)
        self.variables = {
            name: (nn.Parameter if name[0] == "w" else nn.Buffer)(array)
            for name, array in program.variables().items()
        }

    def outputs(self, /, **inputs):
        program = self._program
        constants = {name: ops.tensor(array) for name, array in program.constants().items()}
        values = self.variables | constants | inputs
        run(program, program.body, self, values)
        return {name: values[name] for name in program.outputs()}

    def compute(self, expression, values):
        operands = {name: values[name] for name in names_in(expression)}
        result = ops.tensor(eval(expression, {"ops": ops}, operands))
        # An op with nothing to do returns its operand, but here each name is a value of its own.
        return ops.copy(result) if any(result is x for x in operands.values()) else result

    def assign(self, target, value, values):
        values[target].assign(value)

    def update(self, gradients, values):
        parameters = {name: values[name] for name in gradients}
        self._optimizer.step(parameters, {name: values[g] for name, g in gradients.items()})

    when = staticmethod(ops.when)

    def run_in_gradient(self, body, values):
        run(self._program, body, self, values)

    def gradients(self, loss, watched, values):
        return ops.value_and_grad(lambda: loss(values), {n: values[n] for n in watched})[1]


class Recomputing(Unitrain):
    def run_in_gradient(self, body, values):
        """Cut the body into runs of one to three statements, and recompute two of three."""

        def part(statements):
            run(self._program, statements, self, values)
            return values

        size = 1 + self._program.seed % 3
        for number, start in enumerate(range(0, len(body), size), self._program.seed // 3):
            statements = body[start : start + size]
            ops.recompute(part, statements) if number % 3 else part(statements)


@functools.cache
def plain_backend(name):
    """Open a second backend beside the tuned one."""
    with mock.patch.dict(os.environ, UNITRAIN_TUNED="0"):
        return providers()[name].open(Device())


def _compiled(program, backend, mode, kind=Unitrain):
    machine, results = kind(program), {}
    function = unitrain.compile(machine.outputs, backend, mode)
    for call in range(CALLS):
        tensors = function(**program.inputs(call)) | machine.variables
        results |= {(call, name): tensor.numpy() for name, tensor in tensors.items()}
    return results


def _exported(program, load):
    machine, specs = Unitrain(program), {n: Spec.of(x) for n, x in program.inputs(0).items()}
    # Exports take a batch of any size along every input's first axis, where the code allows it.
    first_sizes = {spec.shape[:1] for spec in specs.values()}
    if len(first_sizes) == 1 and () not in first_sizes:
        with mock.patch.object(logging.getLogger("unitrain.graph.frozen"), "disabled", True):
            frozen = FrozenModel.trace(machine.outputs, specs, machine.variables)
    else:
        tracer = Tracer(machine.variables)
        frozen = FrozenModel(tracer.trace(machine.outputs, specs), tracer.variables)
    with tempfile.TemporaryDirectory() as folder:
        predict = load(frozen.graph, frozen.weights(), Path(folder))
        return {
            (call, name): array
            for call in range(CALLS)
            for name, array in zip(frozen.graph.outputs, predict(program.inputs(call)), strict=True)
        }


def _load_onnx(graph, weights, folder):
    model = to_onnx(graph, weights, opset=17).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return functools.partial(session.run, None)


def _load_native(backend, graph, weights, folder):
    path = folder / f"model{providers()[backend.name].export_suffix or ''}"
    backend.export(graph, weights, path, "{}")
    return backend.load_export(path).run


@contextlib.contextmanager
def as_if_large(backend):
    """Give small tensors the lowerings that are otherwise kept for large ones."""
    with contextlib.ExitStack() as stack:
        for name, value in _AS_IF_LARGE.get(backend.name, {}).items():
            stack.enter_context(mock.patch(f"unitrain_{backend.name}.{name}", value))
        yield


@contextlib.contextmanager
def as_if_transformer(seed):
    """Write the backward pass out. For every other seed, compile it as templates of a few nodes."""
    pieces = {"LARGEST_WHOLE": 0, "PIECE_SIZE": 3 + seed % 13, "FEWEST_USES": 1}
    with (
        mock.patch.object(differentiation, "is_transformer", return_value=True),
        mock.patch.multiple(splitting, **pieces) if seed % 2 else contextlib.nullcontext(),
    ):
        yield


def results_on(backend_name, target, program, device="cpu"):
    if target == "onnx":
        return _exported(program, _load_onnx)
    backend = unitrain.load_backend(backend_name, device)
    if target == "export":
        return _exported(program, functools.partial(_load_native, backend))
    if target == "split-graph":
        pieces = mock.patch.multiple(splitting, LARGEST_WHOLE=0, PIECE_SIZE=1 + program.seed % 4)
        with pieces, as_if_large(backend) if program.seed % 8 < 4 else contextlib.nullcontext():
            return _compiled(program, backend, "graph")
    if target == "backward-graph":
        with as_if_large(backend), as_if_transformer(program.seed):
            return _compiled(
                program, backend, "graph", Unitrain if program.seed % 3 else Recomputing
            )
    route, _, mode = target.rpartition("-")
    if route in ("large", "recompute"):
        with as_if_large(backend):
            return _compiled(program, backend, mode, Unitrain if route == "large" else Recomputing)
    return _compiled(program, plain_backend(backend_name) if route else backend, mode)


def fault_on(backend_name, target, program, expected, device="cpu"):
    """Describe what goes wrong, or return None."""
    try:
        actual = results_on(backend_name, target, program, device)
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        return f"raises {type(error).__name__}: {' | '.join(lines[:2] + lines[2:][-2:])[:500]}"
    return mismatch(actual, expected)
