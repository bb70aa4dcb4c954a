"""Eager mode on MindSpore's PyNative runtime."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms
from mindspore import ops

from unitrain.backend import EagerRuntime, Lowerings
from unitrain.errors import BackendError
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Array
from unitrain_mindspore import autodiff, instruction_set
from unitrain_mindspore.builder import Builder
from unitrain_mindspore.state import MindSporeRuntime, upload


class _Immediate(Builder):
    def __init__(self, runtime: EagerRuntime, call: Call) -> None:
        self.call = call
        self._runtime = runtime

    def __call__(self, op: Callable[..., Any], *args: Any, pick: int | None = None) -> Handle:
        result = op(*args)
        return result if pick is None else result[pick]

    def constant(self, array: Array) -> Handle:
        return self._runtime.constant(array)


class Eager(MindSporeRuntime, EagerRuntime):
    def __init__(self, lowerings: Lowerings, blocking: bool) -> None:
        self._lowerings = lowerings
        self._must_block = blocking
        self.runs_ahead = not blocking
        self.largest_flat_update = 0 if blocking else math.inf

    def fuses(self, call: Call) -> bool:
        return self._lowerings.fuses(call)

    def upload(self, array: Array) -> Handle:
        if self._must_block:
            # On a CPU the threads that launch ops ahead take the cores from the ops themselves.
            # The switch is global and slows graphs down, so it waits for the first eager call.
            ms.runtime.launch_blocking()
            self._must_block = False
            instruction_set.limit()
        return upload(array)

    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return self._lowerings.lower(_Immediate(self, call), call, inputs)

    attach_gradient = staticmethod(autodiff.attach_gradient)

    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        if ms.get_context("mode") == ms.GRAPH_MODE:
            raise BackendError(
                "Eager mode cannot differentiate while MindSpore is set to GRAPH_MODE.",
                "Leave ms.set_context(mode=...) out; mode=graph does not need it either.",
            )
        failures: list[BaseException] = []

        def guarded(*placeholders: Handle) -> Handle:
            # An exception that passed through ms.grad would leave it recording all later calls.
            try:
                return loss_of(placeholders)
            except BaseException as failure:
                failures.append(failure)
                return placeholders[0].sum()

        # A user's own Cell reads its parameters itself, so they are their own placeholders.
        roots = [
            x if isinstance(x, ms.Parameter) and x.requires_grad else ops.stop_gradient(x)
            for x in inputs
        ]
        gradients = ms.grad(guarded, tuple(range(len(inputs))))(*roots)
        if failures:
            raise failures[0]
        return gradients if isinstance(gradients, tuple) else [gradients]
