"""Running every probe on a device, and judging the results."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from tqdm import tqdm

from unitrain import ops
from unitrain.backend import Device, load_backend
from unitrain.backend.diagnosis import Finding, failure, note, ok, warning
from unitrain.doctor.isolation import Fault, Isolated
from unitrain.doctor.probes import PROBES, inputs_of
from unitrain.doctor.reference import answer_to, as_tuple
from unitrain.graph.function import Mode, compile
from unitrain.graph.tracer import Tracer
from unitrain.ops.ir import Node, walk
from unitrain.ops.precision import Half, mixed_precision
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Array, Spec
from unitrain.ops.tensors import Tensor

Part = Literal["value", "gradient"]

# Of the largest expected magnitude, or of 1 if that is more.
TOLERANCE = 1e-4
# A few roundings to 11 and to 8 bits.
HALF_TOLERANCES = {"float16": 5e-3, "bfloat16": 4e-2}
# Mixed precision computes these in half precision. In float32, cards may by default round their
# factors as finely as float16 does (TF32 and the like).
_PRODUCTS = ("conv", "matmul", "linear", "attention", "batch_norm_train after")
# Ascend's kernels for these take float16 alone.
_RECURRENCES = ("lstm", "gru")
_SIMPLEST = "add"
_REMEDY = "Keep this op out of models on this device, and attach the report to a bug."
_FUSED_REMEDY = "Set train.fused=false, and attach the report to a bug."


class Check(NamedTuple):
    probe: str
    mode: Mode
    part: Part
    half: Half | None = None
    fused: bool = True

    @property
    def title(self) -> str:
        return f"{self.probe} in {self.half}" if self.half else self.probe

    def __str__(self) -> str:
        return f"{self.title}: {self.part} in {self.mode} mode"


Outcome = float | Fault
"""The error of a result, or why there is none to measure."""
Kernels = dict[str, list[str]]


def run_probes(
    backend: str, device: Device, names: Collection[str] = PROBES, fused: bool = True
) -> dict[Check, Outcome]:
    outcomes: dict[Check, Outcome] = {}
    with Isolated() as process:

        def attempt(check: Check) -> Outcome:
            answer = answer_to(check.probe)
            expected = answer.values if check.part == "value" else [*answer.gradients.values()]
            watched = [] if check.part == "value" else list(answer.gradients)
            actual = process.call(_compute, backend, device, check, watched, answer.upstream)
            return actual if isinstance(actual, Fault) else _error(actual, expected)

        halves = process.call(_half_precisions, backend, device)
        probes: list[tuple[str, Half | None]] = [(name, None) for name in names]
        for dtype in () if isinstance(halves, Fault) else halves:
            probes += [(name, dtype) for name in names if name.startswith(_PRODUCTS)]
        for mode in get_args(Mode):
            simplest = Check(_SIMPLEST, mode, "value")
            if isinstance(outcome := attempt(simplest), Fault):
                cause = f"{outcome.cause}\nSo no other op was tried in this mode."
                outcomes[simplest] = outcome._replace(cause=cause)
                process.discard()
                continue
            for name, half in tqdm(probes, f"{mode} mode", leave=False, disable=None):
                for part in get_args(Part)[: 2 if answer_to(name).gradients else 1]:
                    check = Check(name, mode, part, half, fused)
                    outcomes[check] = outcome = attempt(check)
                    # A failed kernel can leave a framework failing in whatever comes next.
                    if isinstance(outcome, Fault) and isinstance(attempt(simplest), Fault):
                        process.discard()
    return outcomes


def fused_kernels(backend: str, device: Device, checks: Collection[Check]) -> Kernels:
    """Return the vendor's fused kernels that each probe runs, by its title."""
    with Isolated() as process:
        found = process.call(_fused_kernels, backend, device, list(checks))
    return {} if isinstance(found, Fault) else found


def judge(
    outcomes: dict[Check, Outcome], device: Device, kernels: Kernels | None = None
) -> Iterator[Finding]:
    passed: dict[Half | None, list[float]] = {}
    for check, outcome in outcomes.items():
        limit = HALF_TOLERANCES[check.half] if check.half else TOLERANCE
        may_round = device.kind != "cpu" and check.probe.startswith(_PRODUCTS + _RECURRENCES)
        remedy = _FUSED_REMEDY if kernels and kernels.get(check.title) else _REMEDY
        if isinstance(outcome, Fault):
            yield failure(f"{check}. {outcome.cause}", remedy)
        elif outcome <= limit:
            passed.setdefault(check.half, []).append(outcome)
        elif may_round and outcome <= HALF_TOLERANCES["float16"]:
            yield warning(
                f"{check} is off by {outcome:.1e}, as a matmul in reduced precision is.",
                "Training bears that. For closer results, see the vendor's precision settings.",
            )
        else:
            yield failure(f"{check} is off by {outcome:.1e}; the limit is {limit}.", remedy)
    for half, errors in passed.items():
        total = sum(check.half == half for check in outcomes)
        yield ok(
            f"{half or 'float32'}: {len(errors)} of {total} values and gradients agree with "
            f"NumPy's, to {max(errors):.1e} at worst."
        )
    if kernels is not None:
        used = sorted({name for names in kernels.values() for name in names})
        yield note(f"Fused kernels among those checks: {', '.join(used) or 'none'}.")


def table(outcomes: dict[Check, Outcome]) -> list[str]:
    """Return a row of errors for each probe."""
    columns = [(mode, part) for mode in get_args(Mode) for part in get_args(Part)]
    rows = [["probe", *(f"{mode} {part}" for mode, part in columns)]]
    for title, check in {check.title: check for check in outcomes}.items():
        cells = (outcomes.get(check._replace(mode=mode, part=part)) for mode, part in columns)
        rows.append([title, *map(_cell, cells)])
    return [f"{name:<34}" + "".join(f"{cell:>16}" for cell in cells) for name, *cells in rows]


def _cell(outcome: Outcome | None) -> str:
    return "-" if outcome is None else "FAILED" if isinstance(outcome, Fault) else f"{outcome:.1e}"


def _error(actual: Sequence[Array], expected: Sequence[Array]) -> Outcome:
    errors = []
    for got, wanted in zip(actual, expected, strict=True):
        dtype = np.dtype(np.float32) if wanted.dtype.kind == "f" else wanted.dtype
        if (got.shape, got.dtype) != (wanted.shape, dtype):
            return Fault(f"It gives {got.dtype}{got.shape} in place of {dtype}{wanted.shape}.")
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        errors.append(np.abs(got - wanted).max() / max(np.abs(wanted).max(), 1))
    return float(np.max(errors))


def _half_precisions(backend: str, device: Device) -> list[Half]:
    return [
        half for half in get_args(Half) if half in load_backend(backend, device).half_precisions
    ]


def _values(check: Check, *inputs: Tensor) -> tuple[Tensor, ...]:
    with mixed_precision("O2" if check.half else "O0", check.half or "float16"):
        return as_tuple(PROBES[check.probe].function(*inputs))


def _fused_kernels(backend: str, device: Device, checks: Sequence[Check]) -> Kernels:
    runtime = load_backend(backend, device).graph

    def in_probe(check: Check) -> list[str]:
        def record(**inputs: Tensor) -> dict[str, Tensor]:
            _values(check, *inputs.values())
            return {}

        specs = {str(place): Spec.of(x) for place, x in enumerate(inputs_of(check.probe))}
        graph = Tracer(fuses=runtime.fuses).trace(record, specs)
        return [
            node.op for node in walk(graph.nodes) if runtime.fuses(node.call) and _is_fused(node)
        ]

    return {title: in_probe(c) for title, c in {c.title: c for c in checks if c.fused}.items()}


def _is_fused(node: Node) -> bool:
    op = PRIMITIVES[node.op]
    if op.is_optional:
        return not node.op.endswith(("_overflow", "after"))
    return op.decomposition is not None or node.inputs[0].spec.dtype != "float32"


def _compute(
    backend: str, device: Device, check: Check, watched: Sequence[int], upstream: Array
) -> list[Array]:
    function = functools.partial(_values, check)

    def gradients(*inputs: Tensor) -> tuple[Tensor, ...]:
        def loss() -> Tensor:
            return ops.sum(function(*inputs)[0] * upstream)

        return tuple(ops.value_and_grad(loss, {str(p): inputs[p] for p in watched})[1].values())

    compiled = compile(
        gradients if watched else function,
        load_backend(backend, device),
        check.mode,
        deterministic=False,
        fused=check.fused,
    )
    return [tensor.numpy() for tensor in compiled(*inputs_of(check.probe))]
