"""One forward and backward pass of a model in PyTorch, or of its program through our ops."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from unitrain import ops
from unitrain.backend import EagerRuntime
from unitrain.interop.imported.layers import layer_named
from unitrain.interop.imported.original import Layout
from unitrain.interop.imported.program import Program, Step
from unitrain.interop.imported.replay import replay
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer
from unitrain_torch.importing.calling import PREFIX, FlatCall, as_array, dtype_of
from unitrain_torch.importing.randomness import PatternInPyTorch, interpreter_with_pattern

Results = dict[tuple[str, str], torch.Tensor]
"""By kind (output, buffer or gradient) and name."""


class Case(NamedTuple):
    inputs: Sequence[torch.Tensor]
    state: Mapping[str, torch.Tensor]
    differentiated: Sequence[str]
    """Names of parameters, and of inputs as `input 0`."""


@dataclass
class Seen:
    """A tensor from inside a pass: a module's output, or a step's result."""

    module: str
    value: torch.Tensor
    name: str = ""
    source: str = ""
    gradient: torch.Tensor | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.value.requires_grad:
            self.value.register_hook(lambda gradient: setattr(self, "gradient", gradient.clone()))
        # A later layer may change it in place.
        self.value = self.value.detach().clone()


def _loss_weights(shape: Sequence[int]) -> Any:
    return np.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def _leaves(case: Case) -> dict[str, torch.Tensor]:
    return {**case.state, **{f"input {n}": x for n, x in enumerate(case.inputs)}}


class _BothPasses(torch.nn.Module):  # type: ignore[misc]
    """A checkpointed block runs again in the backward pass, and must find the same weights."""

    def __init__(self, flat: FlatCall, buffers: Sequence[str]) -> None:
        super().__init__()
        self.model, self._call, self._names = flat.model, flat.forward, buffers

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, dict[str, torch.Tensor]]:
        outputs = self._call(*inputs)
        # Before that second run updates them once more.
        buffers = {name: self.model.get_buffer(name).clone() for name in self._names}
        terms = [
            (y * torch.tensor(_loss_weights(y.shape))).sum() for y in outputs if y.requires_grad
        ]
        if terms:
            torch.autograd.backward(terms)
        return outputs, buffers


def run_original(
    flat: FlatCall,
    layout: Layout,
    case: Case,
    runtime: EagerRuntime,
    seen: list[Seen] | None = None,
) -> Results:
    leaves = {name: x.detach() for name, x in _leaves(case).items()}
    wanted = {name: leaves[name].requires_grad_() for name in case.differentiated}
    state = {PREFIX + name: leaves[name] for name in case.state}
    inputs = tuple(leaves[f"input {n}"].clone() for n in range(len(case.inputs)))
    # A buffer may change, even one that is not saved, and the model must stay as it is.
    state |= {name: state.get(name, x).clone() for name, x in flat.named_buffers()}
    passes = _BothPasses(flat, layout.buffers)
    with torch.random.fork_rng([]), PatternInPyTorch(runtime), _watching(flat.model, seen):
        outputs, buffers = torch.func.functional_call(passes, state, inputs)
    gradients = {n: torch.zeros_like(x) if x.grad is None else x.grad for n, x in wanted.items()}
    return _results(outputs, buffers, gradients)


@contextlib.contextmanager
def _watching(model: torch.nn.Module, seen: list[Seen] | None) -> Iterator[None]:
    def hook(path: str, seen: list[Seen]) -> Callable[..., None]:
        return lambda module, args, result: seen.extend(
            Seen(path, x) for x in tree_leaves(result) if isinstance(x, torch.Tensor)
        )

    with contextlib.ExitStack() as stack:
        for path, module in model.named_modules() if seen is not None else ():
            stack.enter_context(module.register_forward_hook(hook(path, seen)))  # type: ignore[arg-type]
        yield


def run_program(
    program: Program,
    layout: Layout,
    case: Case,
    runtime: EagerRuntime,
    seen: list[Seen] | None = None,
) -> Results:
    eager = interpreter_with_pattern(runtime)
    buffers = {name: Buffer(as_array(case.state[name])) for name in layout.buffers}
    leaves: dict[str, Tensor] = {
        name: Tensor(Spec(tuple(x.shape), dtype_of(x.dtype)), x.detach(), eager)
        for name, x in _leaves(case).items()
    } | buffers
    inputs = [leaves[f"input {n}"] for n in range(len(case.inputs))]
    # Errors name modules by their paths from the outermost one.
    modules = {path: layer_named(kind) for path, kind in layout.modules.items()}
    modules[""].__members__().update({path: module for path, module in modules.items() if path})
    eager.modules.append(modules[""])

    def observe(step: Step, name: str, x: Tensor) -> None:
        if seen is not None:
            seen.append(Seen(step.module, x.handle(eager), name, step.source))

    def loss_and_outputs() -> tuple[Tensor, list[Any]]:
        outputs = list(map(ops.tensor, replay(program, inputs, leaves, modules, observe)))
        terms = ((y * _loss_weights(y.shape)).sum() for y in outputs if y.dtype == "float32")
        return sum(terms, ops.tensor(0.0)), [y.handle(eager) for y in outputs]

    def both_passes() -> tuple[list[Any], dict[str, Any]]:
        if not case.differentiated:
            return loss_and_outputs()[1], {}
        wanted = {name: leaves[name] for name in case.differentiated}
        (_, outputs), gradients = ops.value_and_grad(loss_and_outputs, wanted)
        return outputs, {name: x.handle(eager) for name, x in gradients.items()}

    outputs, gradients = eager.run(both_passes)
    return _results(outputs, {n: torch.tensor(x.numpy()) for n, x in buffers.items()}, gradients)


def _results(
    outputs: Sequence[torch.Tensor],
    buffers: Mapping[str, torch.Tensor],
    gradients: Mapping[str, torch.Tensor],
) -> Results:
    numbered = {str(number): x for number, x in enumerate(outputs)}
    named = {"output": numbered, "buffer": buffers, "gradient": gradients}
    return {(kind, n): x.detach() for kind, each in named.items() for n, x in each.items()}
