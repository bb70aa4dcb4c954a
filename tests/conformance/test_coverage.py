"""Nothing public may be missing from the suite."""

import ast
import re
from pathlib import Path

from tests.conformance.cases import CASES
from tests.conformance.idioms import IDIOMS
from tests.conformance.test_optimizers import RULES
from tests.conformance.test_schedules import SCHEDULES
from tests.toys import FREE_SIZE_OPS, OPTIONAL_OPS
from unitrain import nn, ops, optim
from unitrain.graph.tracer import Tracer, keep_composites
from unitrain.ops.primitive import PRIMITIVES
from unitrain.ops.spec import Spec

HERE = Path(__file__).parent
# These act on state or by chance, which no row of the table can describe.
TESTED_IN = {
    "assign": "test_state.py",
    "when": "test_state.py",
    "value_and_grad": "test_gradients.py",
    "recompute": "test_recompute.py",
    "dropout": "test_randomness.py",
    **dict.fromkeys(("uniform", "rand", "rand_like", "randn", "randn_like"), "test_randomness.py"),
    "bernoulli": "test_randomness.py",
}


def ops_named_in(*paths):
    return {
        node.attr
        for path in paths
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "ops"
    }


def primitives_of(function, *arrays):
    def record(**tensors):
        function(*tensors.values())
        return {}

    specs = {str(place): Spec.of(x) for place, x in enumerate(arrays)}
    graph = Tracer(fuses=keep_composites).trace(record, specs)
    return {node.op for node in graph.nodes}


def test_every_public_op_has_a_case():
    elsewhere = {name for name, file in TESTED_IN.items() if name in ops_named_in(HERE / file)}
    in_sources = re.findall(r"ops\.(\w+)", " ".join(map(repr, [*CASES, *IDIOMS])))
    # PyTorch has these only as layers, or as a method.
    indirectly = {"lstm", "gru", "expand"}
    tested = {*ops_named_in(*HERE.glob("cases/*.py")), *in_sources, *elsewhere, *indirectly}
    assert set(ops.__all__) == tested


def test_every_primitive_is_reached_by_a_case():
    reached = set().union(*(primitives_of(case.function, *case.inputs) for case in CASES))
    weights = {"w": nn.Parameter([1.0])}
    for kind, _, _ in RULES:
        reached |= primitives_of(lambda kind=kind: kind().step(weights, weights))
    assert set(PRIMITIVES) - reached == {"random_uniform", *FREE_SIZE_OPS, *OPTIONAL_OPS}
    assert "random_uniform" in primitives_of(lambda: ops.uniform((1,)))


def test_every_layer_has_a_case():
    modules = [c.function for c in (*CASES, *IDIOMS) if isinstance(c.function, nn.Module)]
    parts = [p for m in modules for p in (*m.named_modules().values(), *m.variables().values())]
    untested = {name for name in nn.__all__ if getattr(nn, name) not in map(type, parts)}
    assert untested == {"Module", "init", "add_lora", "merge_lora", "cast_frozen"}


def test_every_optimizer_and_schedule_has_a_case():
    tested = {kind for kind, _, _ in RULES} | {type(schedule) for schedule, _ in SCHEDULES}
    untested = {name for name in optim.__all__ if getattr(optim, name) not in tested}
    assert untested == {"Optimizer", "PlateauState", "Schedule"}
