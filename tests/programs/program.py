"""A random program as plain data, and the walk that runs it on unitrain or on the oracle.

An expression is Python source that calls `ops`, which is `unitrain.ops` or the oracle's module of
the same functions. The first letter of a name says what it is:

    x  an input, new in each call       w  a parameter          t  a computed tensor
    p  a boolean input that alternates  b  a buffer             g  a gradient
    i  an input of positions            v  a positive buffer    c  a constant
"""

import dataclasses
import math
import re
import zlib
from dataclasses import dataclass

import numpy as np

# Some faults show only when a kernel meets the memory that an earlier call has left.
CALLS = 2
VARIABLES = "wbv"


def names_in(expression):
    return re.findall(r"\b[xpiwbvtgc]\d+(?:_\w+)?\b", expression)


@dataclass(frozen=True)
class Compute:
    name: str
    expression: str

    def __str__(self):
        return f"{self.name} = {self.expression}"


@dataclass(frozen=True)
class Assign:
    target: str
    expression: str

    def __str__(self):
        return f"{self.target}.assign({self.expression})"


@dataclass(frozen=True)
class Update:
    gradients: tuple
    """A gradient's name ends in its parameter's, as in `g7_w2`."""

    @property
    def expression(self):
        return " ".join([*self.gradients, *self.by_parameter()])

    def by_parameter(self):
        return {name.partition("_")[2]: name for name in self.gradients}

    def __str__(self):
        return f"optimizer.step({self.by_parameter()})"


@dataclass(frozen=True)
class When:
    expression: str
    body: tuple

    def __str__(self):
        return f"when {self.expression}:"


@dataclass(frozen=True)
class Gradient:
    """Its loss adds up the results that nothing else in `body` uses."""

    name: str
    watched: tuple
    body: tuple
    weighted: bool
    """Uneven weights show a misplaced element. A plain sum lets a compiler simplify."""

    @property
    def expression(self):
        return " ".join(self.watched)

    def __str__(self):
        return f"{self.name} = gradients of the {'weighted ' * self.weighted}sum, {self.watched}:"


def walk(body):
    for statement in body:
        yield statement
        yield from walk(getattr(statement, "body", ()))


def defined_by(statement):
    """Return the names that later statements of the same body can use."""
    if isinstance(statement, Gradient):
        inner = [name for each in statement.body for name in defined_by(each)]
        return inner + [f"{statement.name}_{name}" for name in statement.watched]
    return [statement.name] if isinstance(statement, Compute) else []


def used_by(body):
    expressions = (f"{getattr(s, 'target', '')} {s.expression}" for s in walk(body))
    return list(dict.fromkeys(name for each in expressions for name in names_in(each)))


def unused_results(body):
    used = used_by(body)
    return [name for each in body for name in defined_by(each) if name not in used]


@dataclass(frozen=True)
class Program:
    seed: int
    shapes: dict
    body: tuple
    optimizer: tuple = ("SGD", {"lr": 0.1})
    """The name of a class in `unitrain.optim`, and its arguments."""
    kept: tuple = ()
    """Results that are returned although they are used again."""

    def leaves(self):
        """Return the names that no statement defines. Shrinking turns results into such inputs."""
        defined = {name for statement in walk(self.body) for name in defined_by(statement)}
        return [name for name in used_by(self.body) if name not in defined]

    def outputs(self):
        visible = [name for statement in self.body for name in defined_by(statement)]
        terms = [t for s in self.body if isinstance(s, Gradient) for t in unused_results(s.body)]
        wanted = {*unused_results(self.body), *terms, *self.kept}
        return [name for name in visible if name in wanted or name[0] == "g"]

    def variables(self):
        return {name: self.array(name) for name in self.leaves() if name[0] in VARIABLES}

    def constants(self):
        return {name: self.array(name) for name in self.leaves() if name[0] == "c"}

    def inputs(self, call):
        fixed = f"{VARIABLES}c"
        return {name: self.array(name, call) for name in self.leaves() if name[0] not in fixed}

    def array(self, name, call=0):
        rng, shape = self._rng(name, call), self.shape(name)
        if name[0] == "p":
            return np.array((self._rng(name, 0).integers(2) + call) % 2 == 0)
        if name[0] == "i":
            # The name ends in the size of the axis, as in `i3_5`.
            return np.asarray(rng.integers(0, int(name.partition("_")[2]), shape))
        if name[0] == "v":
            return np.asarray(rng.uniform(0.5, 2, shape), np.float32)
        scale = math.prod(shape[1:]) ** -0.5 if name[0] == "w" else 1
        return np.asarray(rng.normal(0, scale, shape), np.float32)

    def shape(self, name):
        return self.shape(name.partition("_")[2]) if name[0] == "g" else self.shapes[name]

    def upstream(self, name):
        return np.asarray(self._rng(f"d{name}", 0).uniform(-1, 1, self.shapes[name]), np.float32)

    def _rng(self, name, call):
        return np.random.default_rng([self.seed, call, zlib.crc32(name.encode())])

    def with_body(self, body):
        return dataclasses.replace(self, body=tuple(body))

    def __str__(self):
        def lines(body, indent):
            for statement in body:
                shape = f"  # {self.shapes[statement.name]}" if type(statement) is Compute else ""
                yield f"{indent}{statement}{shape}"
                yield from lines(getattr(statement, "body", ()), indent + "    ")

        leaves = ", ".join(f"{name} {self.shape(name)}" for name in self.leaves())
        updates = any(isinstance(statement, Update) for statement in walk(self.body))
        optimizer = [f"optimizer: {self.optimizer}"] * updates
        return "\n".join([f"given {leaves}", *optimizer, *lines(self.body, "")])


def run(program, body, machine, values):
    """Run `body`. `values` holds the tensors by name, and gains those that `body` defines."""
    for statement in body:
        match statement:
            case Compute(name, expression):
                values[name] = machine.compute(expression, values)
            case Assign(target, expression):
                machine.assign(target, machine.compute(expression, values), values)
            case Update():
                machine.update(statement.by_parameter(), values)
            case When(expression, inner):
                condition = machine.compute(expression, values)
                machine.when(condition, lambda inner=inner: run(program, inner, machine, values))
            case Gradient(name, watched):
                found = machine.gradients(_loss(program, statement, machine), watched, values)
                values.update({f"{name}_{root}": found[root] for root in watched})


def _loss(program, gradient, machine):
    def loss(values):
        machine.run_in_gradient(gradient.body, values)
        terms = [
            values[name] * program.upstream(name) if gradient.weighted else values[name]
            for name in unused_results(gradient.body)
        ]
        first, *rest = map(machine.ops.sum, terms)
        return sum(rest, first)

    return loss
