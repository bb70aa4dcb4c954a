"""A PyTorch model as a `Module`."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unitrain import ops
from unitrain.errors import CheckpointError, ModelError
from unitrain.interop.imported.captures import Captures
from unitrain.interop.imported.layers import ImportedLayer, layer_named
from unitrain.interop.imported.original import is_importable, original_of
from unitrain.interop.imported.replay import replay
from unitrain.interop.imported.storage import Saved, read_saved, write_saved
from unitrain.interop.imported.structure import normalized_call, split_tensors, with_tensors
from unitrain.interop.wrap_native import NativeModule
from unitrain.nn.lora import merged_state
from unitrain.nn.module import Module, load_variables
from unitrain.ops.spec import Array, as_array
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Parameter, Variable

log = logging.getLogger(__name__)


class _Tree:
    """The model's parts by path. As a plain object, it costs a compiled call no checks."""

    def __init__(self, root: ImportedLayer, captures: Captures, state: Mapping[str, Array]) -> None:
        layout, buffers = captures.layout, set(captures.layout.buffers)
        self.modules = {path: layer_named(kind) for path, kind in layout.modules.items()}
        self.modules[""] = root
        self.variables: dict[str, Variable] = {
            name: (Buffer if name in buffers else Parameter)(state[name])
            for name in layout.variables
        }
        for path, member in [*self.variables.items(), *self.modules.items()]:
            if path:
                parent, _, name = path.rpartition(".")
                self.modules[parent].__members__()[name] = member


class ImportedModule(ImportedLayer):
    """A PyTorch model that has been imported as a `Module`.

    It is called like the PyTorch model, and runs on every backend. `from_torch` makes one.

    While it has its original, it captures each new kind of call when that is first made.
    """

    def __init__(
        self,
        captures: Captures,
        state: Mapping[str, Array],
        frozen: Collection[str],
        evaluating: Collection[str],
    ) -> None:
        super().__init__()
        self._captures = captures
        self.metadata: dict[str, Any] = {}
        """Anything that JSON can hold. It is saved with the model."""
        self._tree = _Tree(self, captures, state)
        for name in frozen:
            self._tree.variables[name].trainable = False
        for path in evaluating:
            self._tree.modules[path].training = False

    @property
    def aliases(self) -> dict[str, str]:
        """The other names of tied variables, each with the name that the variable has here."""
        return dict(self._captures.layout.aliases)

    @property
    def argument_names(self) -> list[str]:
        """The parameters of the PyTorch model's `forward` that can be given by position."""
        return list(self._captures.layout.arguments)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """Take the PyTorch model's arguments, and return its outputs as unitrain's tensors."""
        if self._captures.original and (name := self._captures.original.new_change()):
            log.warning(
                "The PyTorch model's %s has changed since the import, and the imported model does "
                "not follow it. Load and freeze weights before the import.",
                name,
            )
        call = normalized_call(self._captures.layout.arguments, args, kwargs)
        outline, given = split_tensors(call, lambda x: isinstance(x, Tensor | np.ndarray))
        inputs = list(map(ops.tensor, given))
        flags = {path: module.training for path, module in self._tree.modules.items()}
        specs = [x.spec for x in inputs]
        program = self._captures.program_for(outline, specs, self._evaluating(flags))
        outputs = replay(program, inputs, self._tree.variables, self._tree.modules)
        return with_tensors(program.result, outputs)

    def capture(self, /, *inputs: Any, **named_inputs: Any) -> None:
        """Capture and check a call with such inputs now, in training and in evaluation mode."""
        original = self._require_original("capture another call")
        call = normalized_call(self._captures.layout.arguments, inputs, named_inputs)

        def array_of(x: object) -> Array | None:
            return as_array(x) if isinstance(x, Tensor | np.ndarray) else original.as_array(x)

        outline, given = split_tensors(call, lambda x: array_of(x) is not None)
        examples: Sequence[Any] = list(map(array_of, given))
        modules = self._tree.modules
        training = {path: m.training or not self.training for path, m in modules.items()}
        self._captures.capture(outline, examples, self._evaluating(dict.fromkeys(modules, False)))
        try:
            self._captures.capture(outline, examples, self._evaluating(training))
        except ModelError as error:
            if self.training:
                raise
            log.warning("The imported model can be evaluated, but not trained. %s", error)

    def load_state(self, state: Mapping[str, ArrayLike]) -> None:
        """Set every variable. A tied one may come under any of its names."""
        aliases = self._captures.layout.aliases
        load_variables(self.variables(), {aliases.get(n, n): x for n, x in state.items()})

    def to_torch(self) -> Any:
        """Write today's weights and buffers into the original, adapters merged, and return it."""
        original = self._require_original("write the weights into")
        original.load(merged_state(self))
        return original.model

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, which `load_imported` reads where there is no PyTorch."""
        if not self._captures.programs:
            raise CheckpointError(
                "The imported model has not been called yet, so there is no graph to save.",
                "Give from_torch example inputs, or call model.capture(*inputs) first.",
            )
        frozen = [name for name, p in self.parameters().items() if not p.trainable]
        evaluating = [path for path, module in self._tree.modules.items() if not module.training]
        layout, programs = self._captures.layout, self._captures.programs
        saved = Saved(layout, programs, merged_state(self), frozen, evaluating, self.metadata)
        write_saved(Path(path), saved)

    def _evaluating(self, training: Mapping[str, bool]) -> list[str]:
        flags = {**training, **self._captures.layout.fixed_modes}
        return [path for path, is_training in flags.items() if not is_training]

    def _require_original(self, purpose: str) -> Any:
        if self._captures.original is None:
            raise ModelError(
                f"The model was loaded from a file, so there is no PyTorch model to {purpose}.",
                "Build that model, and call imported = interop.from_torch(model) and "
                "imported.load_state(loaded.state()).",
            )
        return self._captures.original


def from_torch(module: Any, /, *inputs: Any, **named_inputs: Any) -> ImportedModule:
    """Import a `torch.nn.Module`, and check its outputs and gradients against PyTorch's.

    The example inputs are NumPy arrays or PyTorch tensors. Without any, the model is captured and
    checked when it is first called. `module` itself is not changed.
    """
    if not is_importable(module):
        raise ModelError(
            f"from_torch got a {type(module).__name__}.", "Pass an instance of torch.nn.Module."
        )
    original = original_of(module)
    captures = Captures(original.layout(), original)
    imported = ImportedModule(captures, original.state(), original.frozen(), original.evaluating())
    imported.metadata.update(original.metadata())
    if inputs or named_inputs:
        imported.capture(*inputs, **named_inputs)
    return imported


def load_imported(path: str | Path) -> ImportedModule:
    """Read a file that `ImportedModule.save` wrote. It needs no PyTorch, and runs no code."""
    saved = read_saved(Path(path))
    captures = Captures(saved.layout, None, saved.programs)
    imported = ImportedModule(captures, saved.state, saved.frozen, saved.evaluating)
    imported.metadata.update(saved.metadata)
    return imported


def as_module(model: Any) -> Module:
    """Import a PyTorch model, or wrap a Cell or a Layer. A `Module` stays as it is."""
    if isinstance(model, Module):
        return model
    return from_torch(model) if is_importable(model) else NativeModule(model)
