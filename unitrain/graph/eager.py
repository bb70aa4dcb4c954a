"""Eager mode: each op goes straight to the framework."""

from collections.abc import Callable, Sequence

from unitrain.backend import EagerRuntime
from unitrain.errors import UnitrainError
from unitrain.graph.rng import RngKey
from unitrain.graph.tape import Tape
from unitrain.ops.creation import random_uniform, tensor
from unitrain.ops.interpreter import Call, Handle, Interpreter, T, model_error
from unitrain.ops.spec import Array, Shape
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Variable


class Eager(Interpreter):
    def __init__(self, runtime: EagerRuntime, draws: RngKey | None, fused: bool = True) -> None:
        super().__init__()
        self._runtime = runtime
        self.draws = draws
        self._fused = fused
        self._tape: Tape | None = None

    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        try:
            outputs = self._runtime.apply(call, inputs)
        except (UnitrainError, MemoryError):
            raise
        except Exception as error:
            # Shapes and types are checked by now. The framework's own report stays attached.
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise model_error(
                f"the framework failed in {call.op}({', '.join(map(str, call.inputs))}): {reason}",
                "Check the operands' values and the free memory. A framework that runs ops in the "
                "background may be reporting an earlier one.",
            ) from error
        if self._tape is not None:
            self._tape.note(call, inputs, outputs)
        return outputs

    def fuses(self, call: Call) -> bool:
        return self._fused and self._runtime.fuses(call)

    def constant(self, array: Array) -> Handle:
        return self._runtime.constant(array)

    def state(self, variable: Variable) -> Handle:
        handle = variable.slot(self._runtime).handle
        if self._tape is not None and isinstance(variable, Buffer):
            self._tape.note_buffer(handle)
        return handle

    def uniform(self, shape: Shape, key: tuple[str, int]) -> Tensor:
        if (rng := self.draws) is None:
            return random_uniform(shape=shape)
        return rng.in_graph(shape, lambda drawn: tensor(rng.uniform(drawn, key)))

    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        return self._runtime.differentiate(loss_of, inputs)

    def recompute(self, function: Callable[[], T]) -> T:
        self._tape = tape = Tape()
        try:
            result = function()
        finally:
            self._tape = None
        tape.attach(result, self._runtime)
        return result

    def when(self, condition: Tensor, action: Callable[[], object]) -> None:
        if condition:
            action()

    def read(self, handle: Handle) -> Array:
        return self._runtime.read(handle)
