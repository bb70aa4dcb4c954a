"""Running a user's own Cell."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import mindspore as ms

from unitrain.backend import Slot
from unitrain.interop.bridge import Native
from unitrain.ops.interpreter import Handle
from unitrain.ops.spec import Array
from unitrain_mindspore import instruction_set
from unitrain_mindspore.eager import Eager
from unitrain_mindspore.state import ParameterSlot, download, upload


class _SharedSlot(ParameterSlot):
    def __init__(self, parameter: Handle) -> None:
        self.handle = parameter


class _Compiled(ms.nn.Cell):  # type: ignore[misc]
    """Serves one value of `training`, which the compiler fixes."""

    def __init__(self, cell: Any) -> None:
        super().__init__(auto_prefix=False)
        self.cell = cell
        # The compiler turns a dict into a tuple of its values, so the keys are noted as it works.
        self.noted = noted = SimpleNamespace(keys=())

        def note(keys: tuple[Any, ...]) -> None:
            noted.keys = keys

        self.note = ms.constexpr(note, reuse_result=False)

    def call(self, inputs: Sequence[Handle]) -> Any:
        result, keys = self(*inputs), self.noted.keys
        return dict(zip(keys, result, strict=True)) if keys else result

    # Under the default syntax level, what the compiler cannot follow gets zero gradients.
    @ms.jit(fullgraph=True)  # type: ignore[untyped-decorator]
    def construct(self, *inputs: Handle) -> Any:
        result = self.cell(*inputs)
        if isinstance(result, dict):
            self.note(tuple(result.keys()))
            return tuple(result.values())
        return result


def _item(result: Any, key: Any) -> Handle:
    return result[key]


class NativeCell(Native):
    runtime = Eager
    tensor = ms.Tensor

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        instruction_set.limit()
        # MindSpore would fill a parameter on its first use, from the generator as it is by then.
        model.init_parameters_data()
        self._compiled: dict[bool, _Compiled] = {}
        # The cells that the user has put in evaluation mode.
        self._held: list[Any] = []

    def copied_model(self, memo: dict[int, Any]) -> Any:
        # The deep copy of a Tensor shares its memory.
        for _, buffer in self.model.named_buffers():
            memo[id(buffer)] = upload(download(buffer))
        return super().copied_model(memo)

    def parameters(self) -> dict[str, tuple[Handle, bool]]:
        return {name: (x, x.requires_grad) for name, x in self.model.parameters_and_names()}

    def slots(self) -> dict[str, tuple[Slot, bool]]:
        state = [*self.model.parameters_and_names(), *self.model.named_buffers()]
        return {
            name: (_SharedSlot(x), isinstance(x, ms.Parameter) and x.requires_grad)
            for name, x in state
        }

    def run(
        self, inputs: Sequence[Handle], watched: Mapping[str, Handle], training: bool, jit: bool
    ) -> Any:
        # `watched` holds the parameters themselves: see `Eager.differentiate`.
        self._set_training(training)
        if not jit:
            return self.model(*inputs)
        if training not in self._compiled:
            self._compiled[training] = _Compiled(self.model)
        return self._compiled[training].call(inputs)

    def _set_training(self, training: bool) -> None:
        if self.model.training and not training:
            self._held = [cell for _, cell in self.model.cells_and_names() if not cell.training]
            self.model.set_train(False)
        elif training and not self.model.training:
            self.model.set_train(True)
            for cell in self._held:
                cell.set_train(False)

    def reseed(self, seed: int) -> None:
        # This reaches `mint`'s ops. The kernel of nn.Dropout has a generator that nothing rewinds.
        ms.manual_seed(seed)

    def evaluate(self, inputs: Sequence[Array]) -> Any:
        return self.run([upload(x) for x in inputs], {}, training=False, jit=False)

    def lower(self, context: Any, inputs: Sequence[Handle], keys: Sequence[Any] | None) -> Any:
        self.model.set_train(False)
        result = context(self.model, *inputs)
        return result if keys is None else [context(_item, result, key) for key in keys]
