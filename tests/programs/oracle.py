"""What a program must give, and how far float32 may be from that.

The oracle runs the program three times in float64: exactly, and with opposite noise of a few
float32 roundings on every result and gradient. The noise measures the program's own sensitivity,
so a result that is zero by cancellation is not held to a relative bound.
"""

from collections import defaultdict
from typing import NamedTuple

import autograd
import numpy as np
from autograd.extend import defvjp, primitive
from autograd.tracer import getval

from tests.conformance.case import widen
from tests.programs import definitions
from tests.programs.program import CALLS, VARIABLES, names_in, run

NOISE = 1e-6
# A limit is this share of the largest element, or of 1, plus a multiple of the noise's effect.
TOLERANCE, NOISE_MARGIN = 5e-5, 8
# A program is no test if a limit is looser than this share. It sits on a kink or a tie.
LOOSEST = 2e-3


@primitive
def _noisy(x, add_noise):
    return add_noise(x)


defvjp(_noisy, lambda result, x, add_noise: add_noise)


class Oracle:
    ops = definitions

    def __init__(self, program, noise=0.0):
        self._program, self._noise = program, noise
        self._rng = np.random.default_rng(0)
        self._optimizer_state = defaultdict(dict)

    def compute(self, expression, values):
        operands = {name: values[name] for name in names_in(expression)}
        # BatchNorm changes its buffers in place, and `autograd` may have kept the old arrays.
        buffers = {name: np.array(x) for name, x in operands.items() if name[0] in "bv"}
        definitions.rounding.set(lambda x: _noisy(x, self._add_noise))
        result = eval(expression, {"ops": self.ops, "np": np}, operands | buffers)
        values.update({name: np.array(x) for name, x in buffers.items()})
        is_float = np.asarray(getval(result)).dtype.kind == "f"
        return _noisy(result, self._add_noise) if is_float else result

    def assign(self, target, value, values):
        values[target] = np.broadcast_to(getval(value), values[target].shape).copy()

    def update(self, gradients, values):
        for name, gradient in gradients.items():
            operands = values[name], values[gradient], self._optimizer_state[name]
            stepped = definitions.optimizer_step(*self._program.optimizer, *operands)
            values[name] = self._add_noise(stepped)

    def when(self, condition, action):
        if condition:
            action()

    def run_in_gradient(self, body, values):
        run(self._program, body, self, values)

    def gradients(self, loss, watched, values):
        def of_roots(roots):
            values.update(roots)
            # The zero keeps `autograd` quiet about a loss that no root reaches.
            return loss(values) + 0.0 * definitions.sum(roots[watched[0]])

        found = autograd.grad(of_roots)({name: values[name] for name in watched})
        values.update({name: getval(x) for name, x in values.items()})
        return {name: self._add_noise(gradient) for name, gradient in found.items()}

    def _add_noise(self, x):
        x = np.asarray(x)
        # Its size stays away from zero, so that one of the two signs crosses a kink that is near.
        shares = self._rng.uniform(-0.5, 0.5, x.shape)
        shares += np.copysign(0.5, shares)
        return np.asarray(x + self._noise * shares * (np.abs(x) + np.sqrt(np.mean(x * x))))

    def results(self):
        program, results = self._program, {}
        values = {n: widen(x) for n, x in (program.variables() | program.constants()).items()}
        for call in range(CALLS):
            values |= {name: widen(x) for name, x in program.inputs(call).items()}
            run(program, program.body, self, values)
            names = [*program.outputs(), *(name for name in values if name[0] in VARIABLES)]
            results |= {(call, name): np.asarray(values[name]) for name in names}
        return results


class Expected(NamedTuple):
    value: np.ndarray
    limit: float


def expected_results(program):
    """Return the outputs and the variables by call and name, or None if ill-conditioned."""
    with np.errstate(all="ignore"):
        exact, *noisy = (Oracle(program, noise).results() for noise in (0, NOISE, -NOISE))
        expected = {}
        for key, value in exact.items():
            size = max(np.abs(value).max(), 1)
            moved = np.max([np.abs(other[key] - value) for other in noisy])
            expected[key] = Expected(value, TOLERANCE * size + NOISE_MARGIN * moved)
            if not expected[key].limit <= LOOSEST * size < 1e3:
                return None
    return expected


def mismatch(actual, expected):
    """Describe the first result that is wrong. Exports have outputs but no variables."""
    for (call, name), array in actual.items():
        value, limit = expected[call, name]
        if (array.shape, array.dtype) != (value.shape, np.float32):
            return f"{name} is {array.dtype}{array.shape}, not float32{value.shape}"
        if not (error := np.abs(array - value).max()) <= limit:
            return f"{name} is off by {error:.3g} in call {call + 1}; the limit is {limit:.3g}"
    return None
