"""The base of every model and layer."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast

from numpy.typing import ArrayLike

from unitrain.nn.loading import load_variables as load_variables
from unitrain.nn.pytorch_methods import PyTorchMethods
from unitrain.nn.walk import walk
from unitrain.ops.gradients import recompute
from unitrain.ops.interpreter import current, model_error, user_line
from unitrain.ops.spec import Array
from unitrain.ops.tracking import Tracked
from unitrain.ops.variables import Parameter, Variable
from unitrain.utils.seeding import generator

log = logging.getLogger(__name__)

M = TypeVar("M", bound="Module")
T = TypeVar("T")
P = ParamSpec("P")
R = TypeVar("R", covariant=True)

# The attribute of a module that the Trainer has switched to evaluation for a while.
PAUSED = "_training_is_paused"


class _Forward(Protocol[P, R]):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class Module(Tracked, PyTorchMethods):
    """The base of models and layers: a plain object with a `forward`.

    Its variables and submodules are found in its attributes, also inside lists, tuples and dicts.
    Each is named by its attribute path; one that is shared takes its first path. It needs no call
    to `super().__init__()`.
    """

    training = True
    """Whether it is in training mode, which `train` and `eval` set."""
    created_at: str

    def __new__(cls: type[M], *args: Any, **kwargs: Any) -> M:
        if cls.__init__ is object.__init__:
            refuse_arguments(cls, args, kwargs)
        module = super().__new__(cls)
        # Errors point here when no line of the user's calls the layer, as in a Sequential.
        module.created_at = user_line()
        return module

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "training":
                vars(self).pop(PAUSED, None)
            elif name == "trainable" and value is False and self.trainable_parameters():
                # A model may have its own use for the name, so this is no error.
                log.warning(
                    f"{user_line()}: setting `trainable` on a {type(self).__name__} freezes "
                    "nothing. Set it on each of its parameters()."
                )
            super().__setattr__(name, value)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Call the module itself, and not this method."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method.")

    def __call__(self: _Forward[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        interpreter, module = current(), cast(Module, self)
        interpreter.modules.append(module)
        try:
            if id(module) in interpreter.blocks:
                interpreter.blocks[id(module)] += 1
                return recompute(self.forward, *args, **kwargs)
            return self.forward(*args, **kwargs)
        finally:
            interpreter.modules.pop()

    def named_modules(self) -> dict[str, Module]:
        """Return this module, under the empty name, and all below it."""
        return self._find(Module)

    def variables(self) -> dict[str, Variable]:
        """Return the parameters and the buffers."""
        return self._find(Variable)

    def parameters(self) -> dict[str, Parameter]:
        """Return all parameters by name, also frozen ones. Unlike PyTorch's, it is a dict."""
        return self._find(Parameter)

    def trainable_parameters(self) -> dict[str, Parameter]:
        """Return the parameters that are not frozen, by name."""
        return {name: p for name, p in self.parameters().items() if p.trainable}

    def train(self: M, training: bool = True) -> M:
        """Set training mode here and in all submodules, for BatchNorm and dropout. Return self."""
        for module in self.named_modules().values():
            # The read tells a tracer which flag the function started from.
            if module.training != training or PAUSED in vars(module):
                module.training = training
        return self

    def eval(self: M) -> M:
        """Set evaluation mode here and in all submodules. Return self."""
        return self.train(False)

    def init(self: M, seed: int) -> M:
        """Fill the variables that have no value yet, each from the seed and its own name."""
        for name, variable in self.variables().items():
            if not variable.is_set and variable.initializer is not None:
                variable.set(variable.initializer(variable.shape, generator(seed, "init", name)))
        return self

    def state(self) -> dict[str, Array]:
        """Copy every variable's value to the host."""
        return {name: variable.numpy() for name, variable in self.variables().items()}

    def load_state(self, state: Mapping[str, ArrayLike]) -> None:
        """Set every variable. Unless all names and shapes match, nothing is changed."""
        load_variables(self.variables(), state)

    def _find(self, kind: type[T]) -> dict[str, T]:
        return {path: item for path, item in walk(self, "", set()) if isinstance(item, kind)}


def refuse_arguments(layer: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    if args or kwargs:
        given = ", ".join([*map(repr, args), *(f"{key}={x!r}" for key, x in kwargs.items())])
        raise model_error(f"{layer.__name__} does not take {given}.", "Leave it out.")
