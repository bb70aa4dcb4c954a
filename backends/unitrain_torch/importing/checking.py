"""Comparing an imported program with the PyTorch model, and finding where they part."""

import math
from collections.abc import Mapping, Sequence

import torch

from unitrain.backend import load_backend
from unitrain.errors import ModelError, UnitrainError
from unitrain.interop.imported.original import ExampleError, Layout
from unitrain.interop.imported.program import Program
from unitrain_torch.importing.calling import FlatCall, gist, place_in_words, place_of
from unitrain_torch.importing.python_state import refusing_changing_state
from unitrain_torch.importing.runs import Case, Results, Seen, run_original, run_program

# A difference is measured against the largest element of PyTorch's tensor.
_TOLERANCE = 1e-4
# A gradient that is zero in theory, such as that of a bias before BatchNorm, holds only rounding.
_ROUNDING = 1e-6
# How much of the change that rounding makes in PyTorch's own results is allowed on top.
_NOISE_FACTOR = 5
_MORE_TRIALS = 2
# Masks hold the lowest float32, which is no measure of the other elements.
_MASKED = 1e30


class Check:
    """It runs the model at once, so that inputs that do not fit are refused before any export."""

    def __init__(self, flat: FlatCall, layout: Layout, inputs: Sequence[torch.Tensor]) -> None:
        self._flat, self._layout = flat, layout
        self._runtime = load_backend("torch").eager
        self._generator = torch.Generator().manual_seed(0)
        parameters = dict(flat.model.named_parameters())
        state = {name: flat.model.get_buffer(name) for name in layout.buffers}
        # Behind a layer that starts at zero, a fault would not show.
        state |= {
            name: 0.02 * self._noise(x) if x.is_floating_point() and not x.any() else x.detach()
            for name, x in parameters.items()
        }
        differentiated = [name for name, x in parameters.items() if x.requires_grad]
        floats = [f"input {n}" for n, x in enumerate(inputs) if x.is_floating_point()]
        self._case = Case(inputs, state, differentiated + floats)
        with refusing_changing_state(flat.model, lambda: self._original(self._case)):
            try:
                self._expected = self._original(self._case)
            except ExampleError:
                # A model that sets `requires_grad` on its input fails if that has it already.
                self._case = Case(inputs, state, differentiated)
                self._expected = self._original(self._case)

    def require_match(self, program: Program) -> None:
        if not (faults := self._faults(program, self._case, self._expected)):
            return
        kind, name = key = next(iter(faults))
        what = f"the gradient of {name}" if kind == "gradient" else f"{kind} {name}"
        size = (
            f"by {faults[key]:.2g} of its largest element" if faults[key] < math.inf else "wholly"
        )
        remedies = {
            "gradient": "A graph holds no torch.autograd.Function's backward and no gradient hook. "
            "Write it with detach: x + (f(x) - x).detach() has f's value and x's gradient.",
            "other": "A graph holds no Python state that changes between calls, and no random "
            "numbers but PyTorch's. If a converter is at fault, replace it with interop.torch_op.",
        }
        raise ModelError(
            f"{self._first_difference(program, faults)} the imported model first differs from "
            f"PyTorch here. In the end, {what} differs {size}.",
            remedies.get(kind, remedies["other"]),
        )

    def sizes_that_may_be_one(self, program: Program) -> list[str]:
        """A size of 1 changes what `squeeze` and broadcasting do, so each is tried."""
        found = []
        for name in program.sizes_in([x.shape for x in self._case.inputs]):
            inputs = [
                x[tuple(slice(1) if size == name else slice(None) for size in expected.shape)]
                for x, expected in zip(self._case.inputs, program.inputs, strict=True)
            ]
            case = Case(inputs, self._case.state, ())
            try:
                if not self._faults(program, case, self._original(case)):
                    found.append(name)
            except UnitrainError:
                continue
        return found

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        return torch.randn(like.shape, generator=self._generator)

    def _original(self, case: Case, seen: list[Seen] | None = None) -> Results:
        try:
            return run_original(self._flat, self._layout, case, self._runtime, seen)
        except UnitrainError:
            raise
        except Exception as error:
            inputs = ", ".join(f"{str(x.dtype)[6:]} {tuple(x.shape)}" for x in case.inputs)
            raise ExampleError(
                f"{place_of(error, self._flat.model)} the model fails in PyTorch itself on inputs "
                f"of {inputs}. {gist(error)}.",
                "Give it inputs that it takes, as in interop.from_torch(model, example).",
            ) from error

    def _faults(
        self, program: Program, case: Case, expected: Results
    ) -> dict[tuple[str, str], float]:
        """Return the results that differ, with their relative differences.

        In a deep model, rounding alone can move a result past the tolerance, for example when it
        flips a ReLU. So a difference counts only if it stays for slightly different weights, and is
        well above what those change in PyTorch.
        """
        scales = {key: _scale(x) for key, x in expected.items()}
        floor = _ROUNDING * max((s for key, s in scales.items() if key[0] == "gradient"), default=0)
        errors, noise = dict.fromkeys(expected, math.inf), dict.fromkeys(expected, 0.0)
        theirs = expected
        for trial in range(1 + _MORE_TRIALS):
            if trial:
                case = case._replace(state=self._nudged(case.state))
                theirs = self._original(case)
            ours = run_program(program, self._layout, case, self._runtime)
            faults = {}
            for key, x in expected.items():
                errors[key] = min(errors[key], _difference(ours.get(key), theirs[key]))
                noise[key] = max(noise[key], _difference(theirs[key], x))
                # A model that keeps changing in Python must not pass for a noisy one.
                slack = min(_NOISE_FACTOR * noise[key], 0.1 * scales[key])
                if errors[key] > _TOLERANCE * scales[key] + slack + floor * (key[0] == "gradient"):
                    faults[key] = errors[key] / scales[key] if scales[key] else math.inf
            if not faults:
                break
        return faults

    def _nudged(self, state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {
            name: x * (1 + _ROUNDING * self._noise(x)) if x.is_floating_point() else x
            for name, x in state.items()
        }

    def _first_difference(self, program: Program, faults: Mapping[tuple[str, str], float]) -> str:
        theirs: list[Seen] = []
        ours: list[Seen] = []
        self._original(self._case, theirs)
        run_program(program, self._layout, self._case, self._runtime, ours)
        kind, name = next(iter(faults))
        path = (name.rpartition(".")[0] if kind == "buffer" else "", "")
        pairs = []
        for output in theirs:
            twins = [x for x in ours if _is_close(x.value, output.value)]
            own = [x for x in ours if f"{x.module}.".startswith(f"{output.module}.".lstrip("."))]
            if own and not twins and kind == "output":
                return self._place(output.module, own[-1].source)
            pairs.append((output, twins))
        if kind == "gradient":
            path = self._first_wrong_gradient(program, pairs, faults)
        return self._place(*path)

    def _first_wrong_gradient(
        self,
        program: Program,
        pairs: Sequence[tuple[Seen, Sequence[Seen]]],
        faults: Mapping[tuple[str, str], float],
    ) -> tuple[str, str]:
        """Find the last step that hands a wrong gradient back to a module's output or a leaf."""
        leaves = {**program.state, **{x.name: f"input {n}" for n, x in enumerate(program.inputs)}}
        wrong = {value for value, name in leaves.items() if ("gradient", name) in faults}
        for output, twins in pairs:
            if twins and not any(_is_close(x.gradient, output.gradient) for x in twins):
                wrong.add(twins[0].name)
        steps = (step for step in reversed(program.steps) if wrong & set(step.reads()))
        return next(((step.module, step.source) for step in steps), ("", ""))

    def _place(self, path: str, line: str) -> str:
        return place_in_words(line, path, self._layout.modules[path])


def _scale(x: torch.Tensor) -> float:
    sizes = x.float().abs()
    return float(torch.where(sizes < _MASKED, sizes, 0).max()) if x.numel() else 0.0


def _difference(ours: torch.Tensor | None, theirs: torch.Tensor) -> float:
    if ours is None or ours.shape != theirs.shape:
        return math.inf
    a, b = ours.float(), theirs.float()
    # Where PyTorch gives NaN there is nothing to match. Any masked value matches another.
    is_same = (a == b) | b.isnan() | ((a < -_MASKED) & (b < -_MASKED))
    gaps = torch.where(is_same, 0, (a - b).abs().nan_to_num(math.inf, math.inf))
    return float(gaps.max()) if gaps.numel() else 0.0


def _is_close(ours: torch.Tensor | None, theirs: torch.Tensor | None) -> bool:
    """A gradient of None is zero. Inside a model, the bound is wider than that of its results."""
    if theirs is None:
        return ours is None or not ours.any()
    return _difference(ours, theirs) <= 10 * _TOLERANCE * _scale(theirs)
