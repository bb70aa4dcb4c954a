"""Drawing a program from a seed."""

import itertools
import math
import random

import numpy as np

from tests.conformance.case import widen
from tests.programs.oracle import Oracle, expected_results
from tests.programs.program import (
    Assign,
    Compute,
    Gradient,
    Program,
    Update,
    When,
    defined_by,
    used_by,
)
from tests.programs.rules import CHANNELS, KERNELS, RULES, VIEWS

FEWEST_OPS, MOST_OPS = 3, 15
MOST_ELEMENTS = 50_000
# With the default epsilon, Adam turns the rounding error of a zero gradient into a whole step.
OPTIMIZERS = {
    "SGD": {},
    "Momentum": {},
    "Nesterov": {},
    "Adam": {"eps": 0.1},
    "AdamW": {"eps": 0.1},
}


def draw_program(seed, forward_only=False):
    """Return a program and its expected results. An ill-conditioned one is drawn again."""
    drafts = (Drawing(seed, attempt, not forward_only).program() for attempt in itertools.count())
    return next((draft, expected) for draft in drafts if (expected := expected_results(draft)))


class Drawing:
    def __init__(self, seed, attempt, may_write):
        self.may_write = may_write
        self._random = random.Random(f"{seed} {attempt}")
        self.choice, self.integer = self._random.choice, self._random.randint
        self._draft = Program(seed, {}, ())
        self._shapes = self._draft.shapes
        # Each name's value when it was drawn, which tells the shape and size of the next result.
        self._values = {}
        self._visible = []
        self._latest = self._last_rule = None
        self._numbers = itertools.count()
        # Compilers alias variables to results that are small and simple.
        self._stateful = may_write and self.chance(0.3)

    def chance(self, probability):
        return self._random.random() < probability

    def pair(self, low, high):
        return self.integer(low, high), self.integer(low, high)

    def axis(self, shape):
        return self.choice((self._random.randrange(len(shape)), min(1, len(shape) - 1)))

    def shuffled(self, items):
        return self._random.sample(list(items), len(items))

    def leaf(self, kind, shape, suffix=""):
        name = f"{kind}{next(self._numbers)}{suffix}"
        self._shapes[name] = tuple(shape)
        self._values[name] = widen(self._draft.array(name))
        self._visible += [name] if kind in "xwbc" else []
        return name

    def positions(self, shape, size):
        return self.leaf("i", shape, f"_{size}")

    def operand(self, shape):
        """Return a tensor that is there already, for fan-out, or a new one."""
        return self._existing(shape, 0.6) or self.leaf(self.choice("xxwwwbc"), shape)

    def weight(self, shape):
        """Return a new parameter, or at times a shared one or a computed tensor."""
        return self._existing(shape, 0.25) or self.leaf("w", shape)

    def _existing(self, shape, probability):
        fitting = [name for name in self._visible if self._shapes[name] == tuple(shape)]
        return self.choice(fitting) if fitting and self.chance(probability) else None

    def program(self):
        self._latest = self.leaf(self.choice("xw") if self._stateful else "x", self._first_shape())
        count = self.integer(FEWEST_OPS, 7 if self._stateful else MOST_OPS)
        body = self._training(count) if self.may_write else self._ops(count)
        kind = self.choice(list(OPTIMIZERS))
        settings = {"lr": 0.05, "weight_decay": self.choice((0.0, 0.1)), **OPTIMIZERS[kind]}
        kept = tuple(name for name in self._shapes if self.chance(0.1))
        return Program(self._draft.seed, self._shapes, tuple(body), (kind, settings), kept)

    def _first_shape(self):
        if self.chance(0.5):
            # Large images reach the lowerings that are chosen by size.
            sides = self.pair(16, 32) if self.chance(0.25) else self.pair(1, 10)
            return self.integer(1, 3), self.choice(CHANNELS), *sides
        rank = self.choice((1, 2, 2, 2, 3, 3, 5, 6, 6))
        sizes = (1, 2, 2, 3, 4) if rank > 3 else (1, 1, 2, 4, 6, 17, 32 if rank > 2 else 64)
        return tuple(self.choice(sizes) for _ in range(rank))

    def _training(self, count):
        rounds = self.integer(1, min(3, count)) if self._stateful or self.chance(0.2) else 1
        cuts = [0, *sorted(self._random.sample(range(1, count), rounds - 1)), count]
        body = []
        for start, stop in itertools.pairwise(cuts):
            if self._stateful and self.chance(0.2):
                body.append(self._guarded(lambda count=stop - start: self._round(count)))
            else:
                body += self._round(stop - start)
        return body

    def _round(self, count):
        """Some ops, the gradient of some more, and changes to the variables."""
        before = self.integer(0, count - 1) if self.chance(0.25) else 0
        body = self._ops(before)
        gradient = self._gradient(count - before)
        gradients = [name for name in defined_by(gradient) if name[0] == "g"]
        trained = tuple(name for name in gradients if name.partition("_")[2][0] == "w")
        changes = [lambda: [Update(trained)]] if trained and self.chance(0.7) else []
        changes += [self._assignment] * (self.integer(0, 3) if self._stateful else self.chance(0.1))
        body.append(gradient)
        for change in self.shuffled(changes):
            body += [self._guarded(change, gradients)] if self.chance(0.5) else change()
        return body

    def _gradient(self, count):
        body = self._ops(count)
        if self._stateful and self.chance(0.15):
            body += self._assignment("b", reads_results=False)
        inner = {name for statement in body for name in defined_by(statement)}
        roots = [name for name in used_by(body) if name[0] in "xwt" and name not in inner]
        # The parameters that are left out are frozen.
        share = self.choice((1, 1, 0.7, 0.4))
        watched = [name for name in roots if self.chance(share * (1 if name[0] == "w" else 0.6))]
        watched = watched or roots[:1] or [self.leaf("w", ())]
        name = f"g{next(self._numbers)}"
        for root in watched:
            self._shapes[f"{name}_{root}"] = self._shapes[root]
            self._values[f"{name}_{root}"] = self._values[root]
            self._visible += [f"{name}_{root}"] if self._stateful else []
        return Gradient(
            name, tuple(watched), tuple(body), self.chance(0.4 if self._stateful else 0.9)
        )

    def _assignment(self, kinds="wb", reads_results=True):
        targets = [name for name in self._visible if name[0] in kinds]
        target = self.choice(targets) if targets else self.leaf("b", self._shapes[self._latest])
        if not reads_results:
            return [Assign(target, self.choice(("0.5", f"{target} * 0.5")))]
        other, any_other = self.operand(self._shapes[target]), self.choice(self._visible)
        values = ("0.5", other, f"{target} * 0.9 + {other}", f"{target} + ops.mean({any_other})")
        return [Assign(target, self.choice(values))]

    def _guarded(self, draw_body, gradients=()):
        conditions = [self.leaf("p", ()), "True", f"ops.mean({self.choice(self._visible)}) > 0.01"]
        conditions += [f"ops.all_finite({', '.join(gradients)})"] if gradients else []
        condition, visible, latest = self.choice(conditions), list(self._visible), self._latest
        body = [self._guarded(draw_body)] if self.chance(0.1) else draw_body()
        # What is computed under a condition stays inside it.
        self._visible = [name for name in self._visible if name in visible or name[0] in "xwbc"]
        self._latest = latest
        return When(condition, tuple(body))

    def _ops(self, count):
        return [self._op() for _ in range(count)]

    def _op(self):
        while True:
            earlier = [name for name in self._visible if name[0] in "xtg" or self._stateful]
            x = self._latest if self.chance(0.8) else self.choice(earlier)
            shape, visible = self._shapes[x], list(self._visible)
            weights = [weight * (len(shape) in ranks) for weight, ranks in RULES.values()]
            (rule,) = self._random.choices(list(RULES), weights)
            if self._last_rule in KERNELS and len(shape) > 1 and self.chance(0.4):
                rule = self.choice(VIEWS)
            expression = rule(self, x, shape)
            value = expression and self._value_of(expression, shape)
            if value is not None:
                name = self._latest = f"t{next(self._numbers)}"
                self._shapes[name], self._values[name] = value.shape, value
                self._visible.append(name)
                self._last_rule = rule
                return Compute(name, expression)
            self._visible = visible

    def _value_of(self, expression, operand_shape):
        # Attention and products square a size.
        if "attention" in expression and math.prod(operand_shape[:-1]) * operand_shape[-2] > 1e5:
            return None
        with np.errstate(all="ignore"):
            value = np.asarray(Oracle(self._draft).compute(expression, self._values))
        return value if value.size <= MOST_ELEMENTS and np.abs(value).max() < 100 else None
