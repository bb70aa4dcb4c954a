"""A quick slice of the random programs. `python -m tests.programs` runs any number."""

import pytest

from tests.programs.generator import draw_program
from tests.programs.program import Compute, walk
from tests.programs.shrinking import shrink
from tests.programs.targets import EXPORTS, fault_on

# MindSpore takes several times as long to compile a program. Each target gets seeds of its own.
COUNTS = {
    "paddle": {"graph": 60, "plain-graph": 20, "eager": 20, "plain-eager": 10, "export": 20},
    "mindspore": {"graph": 16, "plain-graph": 6, "eager": 10, "plain-eager": 5, "export": 6},
    "torch": {"graph": 30, "eager": 10},
    "": {"onnx": 40},
}
COUNTS["paddle"]["split-graph"], COUNTS["mindspore"]["split-graph"] = 20, 6
COUNTS["paddle"] |= {"recompute-graph": 10, "recompute-eager": 10, "large-graph": 10}
COUNTS["mindspore"] |= {"recompute-graph": 4, "recompute-eager": 4}
# The default tier runs one program in this many of each target, and the slow tier the others.
ONE_IN = {"paddle": 2, "mindspore": 3, "torch": 1, "": 1}
COUNTS["paddle"]["backward-graph"], COUNTS["mindspore"]["backward-graph"] = 30, 8
CASES = [
    pytest.param(
        backend_name,
        target,
        100 * place + number,
        id=f"{backend_name}-{target}-{number}",
        marks=pytest.mark.slow if number % ONE_IN[backend_name] else (),
    )
    for backend_name, counts in COUNTS.items()
    for place, (target, count) in enumerate(counts.items())
    for number in range(count)
]


@pytest.mark.parametrize(("backend_name", "target", "seed"), CASES)
def test_a_random_program_gives_the_oracles_results(backend_name, target, seed):
    program, expected = draw_program(seed, forward_only=target in EXPORTS)
    assert fault_on(backend_name, target, program, expected) is None, f"Seed {seed}:\n{program}"


@pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)
def test_a_planted_fault_between_two_ops_is_found_and_shrunk_to_them(backend, monkeypatch):
    from unitrain_paddle.tuned import graph

    permute = graph.table["permute"]

    def wrong_after_a_convolution(call, x, *, axes):
        y = permute(call, x, axes=axes)
        return y * 1.001 if x.get_defining_op().name() == "pd_op.conv2d" else y

    def fault_of(program, expected):
        return fault_on(backend.name, "graph", program, expected)

    monkeypatch.setitem(graph.table, "permute", wrong_after_a_convolution)
    drawn = (draw_program(seed) for seed in range(300))
    suspects = (pair for pair in drawn if "conv2d" in str(pair[0]) and "permute" in str(pair[0]))
    program, fault = next(
        (p, fault) for p, expected in suspects if (fault := fault_of(p, expected))
    )
    smallest, fault = shrink(program, fault, fault_of)
    calls = [s.expression.partition("(")[0] for s in walk(smallest.body) if type(s) is Compute]
    assert calls == ["ops.conv2d", "ops.permute"]
    assert "is off by" in fault
