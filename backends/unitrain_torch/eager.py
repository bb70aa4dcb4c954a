"""Eager mode. A handle is a plain `torch.Tensor`."""

from collections.abc import Callable, Sequence

from unitrain.backend import EagerRuntime
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Array
from unitrain_torch import autodiff
from unitrain_torch.state import TorchRuntime, raising_memory_error, upload


class Eager(TorchRuntime, EagerRuntime):
    _differentiating = False

    def upload(self, array: Array) -> Handle:
        return upload(array, self._device)

    @raising_memory_error()
    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]:
        if self._differentiating:
            return self._lowerings.lower(call, call, inputs)
        # What a gradient's function has computed still leads back to its placeholders.
        with autodiff.not_recording():
            return self._lowerings.lower(call, call, inputs)

    attach_gradient = staticmethod(autodiff.attach_gradient)

    @raising_memory_error()
    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        outer, self._differentiating = self._differentiating, True
        try:
            with autodiff.recording():
                placeholders = list(map(autodiff.watched, inputs))
                return autodiff.gradients(loss_of(placeholders), placeholders)
        finally:
            self._differentiating = outer
