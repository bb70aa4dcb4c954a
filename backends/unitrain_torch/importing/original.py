"""A `torch.nn.Module` as the neutral importer sees it."""

import copy
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from unitrain.backend.device import Device
from unitrain.backend.registry import choose_backend
from unitrain.errors import ModelError
from unitrain.interop.imported.original import Layout, Original
from unitrain.interop.imported.program import Program
from unitrain.interop.imported.structure import Outline
from unitrain.ops.spec import Array
from unitrain_torch.hub import metadata_of
from unitrain_torch.importing.calling import FlatCall, as_array, in_modes
from unitrain_torch.importing.checking import Check
from unitrain_torch.importing.exporting import exported
from unitrain_torch.importing.python_state import (
    Snapshot,
    refuse_gradient_hooks,
    refusing_changed_weights,
)
from unitrain_torch.importing.translating import translated


class TorchOriginal(Original):
    model: torch.nn.Module

    def __init__(self, model: Any) -> None:
        if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
            raise ModelError(
                f"A {type(model).__name__} cannot be imported.",
                "Pass an instance of torch.nn.Module that is neither scripted nor traced.",
            )
        # This refuses a version of PyTorch that is not supported.
        choose_backend("torch", Device())
        super().__init__(_unwrapped(model))
        for name, tensor in self._tensors().items():
            if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
                raise ModelError(
                    f"The PyTorch model's {name} has no value yet.",
                    "Load its weights, or call it once if it has lazy layers.",
                )
        refuse_gradient_hooks(self._tensors())
        self._snapshot = Snapshot(self._tensors())

    def layout(self) -> Layout:
        first_names: dict[int, str] = {}
        names = {n: first_names.setdefault(id(x), n) for n, x in self._tensors().items()}
        parameters = dict(self.model.named_parameters())
        signature = inspect.signature(self.model.forward).parameters.values()
        return Layout(
            modules={path: type(module).__name__ for path, module in self.model.named_modules()},
            variables=list(first_names.values()),
            buffers=[name for name in first_names.values() if name not in parameters],
            aliases={name: first for name, first in names.items() if name != first},
            arguments=[p.name for p in signature if p.kind <= p.POSITIONAL_OR_KEYWORD],
            fixed_modes=self._fixed_modes(),
        )

    def state(self) -> dict[str, Array]:
        return {name: as_array(tensor) for name, tensor in self._tensors().items()}

    def frozen(self) -> list[str]:
        return [name for name, p in self.model.named_parameters() if not p.requires_grad]

    def evaluating(self) -> list[str]:
        return [path for path, module in self.model.named_modules() if not module.training]

    def metadata(self) -> dict[str, Any]:
        return metadata_of(self.model)

    def load(self, state: Mapping[str, Array]) -> None:
        tensors = self._tensors()
        with torch.no_grad():
            for name, array in state.items():
                tensors[name].copy_(torch.from_numpy(array))
        self._snapshot = Snapshot(tensors)

    def new_change(self) -> str | None:
        tensors = self._tensors()
        if name := self._snapshot.first_change(tensors):
            self._snapshot = Snapshot(tensors)
        return name

    def as_array(self, item: object) -> Array | None:
        return as_array(item) if isinstance(item, torch.Tensor) else None

    def capture(self, call: Outline, examples: Sequence[Array], evaluating: list[str]) -> Program:
        model, layout = self._in_float32_on_cpu(), self._layout
        flat = FlatCall(model, call)
        inputs = [torch.tensor(x.astype("int64") if x.dtype.kind == "i" else x) for x in examples]
        with in_modes(model, evaluating), torch.enable_grad():
            check = Check(flat, layout, inputs)
            program = translated(exported(flat, inputs), flat, layout, evaluating)
            check.require_match(program)
            program.may_be_one = check.sizes_that_may_be_one(program)
        return program

    @functools.cached_property
    def _layout(self) -> Layout:
        return self.layout()

    def _tensors(self) -> dict[str, torch.Tensor]:
        """Return the parameters and the persistent buffers. The other buffers become constants."""
        saved = {id(x) for x in self.model.state_dict(keep_vars=True).values()}
        buffers = self.model.named_buffers(remove_duplicate=False)
        parameters = self.model.named_parameters(remove_duplicate=False)
        return dict(parameters) | {name: x for name, x in buffers if id(x) in saved}

    def _fixed_modes(self) -> dict[str, bool]:
        """A model may override `train`, for example to keep its BatchNorm layers frozen."""
        modules, flags = dict(self.model.named_modules()), []
        with in_modes(self.model, self.evaluating()):
            for training in (False, True):
                with refusing_changed_weights(self.model):
                    self.model.train(training)
                flags.append({path: module.training for path, module in modules.items()})
        return {path: flag for path, flag in flags[0].items() if flag == flags[1][path]}

    def _in_float32_on_cpu(self) -> torch.nn.Module:
        tensors = [*self.model.parameters(), *self.model.buffers()]
        if all(
            x.is_cpu and (x.dtype == torch.float32 or not x.is_floating_point()) for x in tensors
        ):
            return self.model
        return copy.deepcopy(self.model).to("cpu").float()


def _unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """These wrappers only say how PyTorch runs the model, and would put a prefix on its names."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    compiled = getattr(model, "_orig_mod", None)
    return _unwrapped(compiled) if isinstance(compiled, torch.nn.Module) else model
