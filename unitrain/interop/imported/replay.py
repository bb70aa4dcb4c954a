"""Running a captured program through `unitrain.ops`."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, cast

from unitrain import ops
from unitrain.interop.imported.converters import convert
from unitrain.interop.imported.program import Argument, Program, Step
from unitrain.interop.imported.sizes import value_of
from unitrain.ops.interpreter import Caller, current, model_error
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable

Observer = Callable[[Step, str, Tensor], None]
"""Sees each result of each step, with its name."""


def replay(
    program: Program,
    inputs: Sequence[Tensor],
    state: Mapping[str, Tensor],
    modules: Mapping[str, Caller],
    observe: Observer | None = None,
) -> list[Any]:
    """Return the outputs, and update the buffers. Each op is credited to its module and line."""
    interpreter = current()
    sizes = program.sizes_in([x.shape for x in inputs])
    values = {name: state[variable] for name, variable in program.state.items()}
    values |= {name: ops.tensor(array) for name, array in program.constants.items()}
    for expected, x in zip(program.inputs, inputs, strict=True):
        values[expected.name] = ops.cast(x, expected.dtype)

    def resolved(argument: Argument) -> Any:
        if isinstance(argument, list):
            return list(map(resolved, argument))
        if not isinstance(argument, dict):
            return argument
        if "size" in argument:
            return value_of(argument["size"], sizes)
        return values[argument["value"]]

    def run(step: Step) -> None:
        kwargs = {key: resolved(argument) for key, argument in step.kwargs.items()}
        dtype = next(result[1] for result in step.results if result)
        made = convert(step.op, resolved(step.args), kwargs, dtype)
        made = list(made) if isinstance(made, list | tuple) else [made]
        for position, result in enumerate(step.results):
            if result is None:
                continue
            if position >= len(made) or made[position] is None:
                raise model_error(
                    f"the model uses result {position} of {step.op}, which is not computed.",
                    "Register a converter that returns it, with interop.torch_op.",
                )
            name, dtype = result
            values[name] = ops.tensor(made[position], dtype)
            if observe:
                observe(step, name, values[name])

    # In eager mode, a value that is kept would keep its memory.
    last_use = {name: step for step in program.steps for name in step.reads()}
    kept = {a["value"] for a in [*program.outputs, *program.updates.values()] if "value" in a}

    def run_all(steps: Iterable[Step]) -> list[Tensor]:
        for step in steps:
            interpreter.modules.append(modules[step.module])
            interpreter.line = step.source
            try:
                run(step)
            finally:
                interpreter.modules.pop()
                interpreter.line = ""
            for name in set(step.reads()) - kept:
                if last_use[name] is step:
                    del values[name]
        return list(values.values())

    blocks = {path: id(m) for path, m in modules.items() if path and id(m) in interpreter.blocks}
    for block, steps in itertools.groupby(program.steps, lambda s: _block_of(s.module, blocks)):
        if block:
            interpreter.blocks[blocks[block]] += 1
            ops.recompute(run_all, steps)
        else:
            run_all(steps)
    outputs = resolved(program.outputs)
    for name, argument in program.updates.items():
        # BatchNorm has already updated its statistics in place.
        if (value := resolved(argument)) is not state[name]:
            ops.assign(cast(Variable, state[name]), value.detach())
    return list(outputs)


def _block_of(path: str, blocks: Collection[str]) -> str:
    """Return the recomputed block that holds the module at `path`, or an empty path."""
    while path and path not in blocks:
        path = path.rpartition(".")[0]
    return path
