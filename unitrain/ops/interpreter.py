"""The receiver of ops: it runs them at once, or records them. It also knows who is calling."""

from __future__ import annotations

import contextlib
import os
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from unitrain.errors import ModelError, ShapeError
from unitrain.ops.spec import Array, Shape, Spec

if TYPE_CHECKING:
    from unitrain.ops.free_sizes import Length
    from unitrain.ops.primitive import Primitive
    from unitrain.ops.tensors import Tensor
    from unitrain.ops.variables import Variable

# A framework's own tensor in eager mode, and a `Value` of the graph while tracing.
Handle = Any
T = TypeVar("T")
# Replaces a primitive op. The ops that it calls go to the passes that were entered before it.
Pass = Callable[["Primitive", Sequence["Tensor"], Mapping[str, Any]], "list[Tensor]"]

_LIBRARY_PREFIX = f"{Path(__file__).parent.parent}{os.sep}"
_MODELS_PREFIX = f"{_LIBRARY_PREFIX}models{os.sep}"
_active: ContextVar[Interpreter | None] = ContextVar("interpreter", default=None)


class Call(NamedTuple):
    """One use of a primitive op, with all that a lowering may want to know of it."""

    op: str
    attrs: Mapping[str, Any]
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]


class Origin(ABC):
    """Where a tensor comes from, and so who can tell its value."""

    has_values = True

    def fuses(self, call: Call) -> bool:
        """Whether it has a kernel for this call, which not every target has.

        That is asked of composite ops, of optional ops, and of norms in half precision.
        """
        return False

    @abstractmethod
    def read(self, handle: Handle) -> Array:
        """Return a copy on the host, which later changes on the device do not reach."""


class Slot(ABC):
    """Device memory that holds one variable."""

    handle: Handle

    @abstractmethod
    def read(self) -> Array:
        """Return a copy of the value on the host."""

    def borrow(self) -> Array:
        """Like `read`, but it may be the memory itself, which the next step changes."""
        return self.read()

    @abstractmethod
    def write(self, array: Array) -> None:
        """Replace the value with an array of the same shape and element type."""


class Runtime(Origin):
    """What holds variables on a device, in eager mode and in graph mode."""

    runs_ahead = False
    """Whether the host launches work ahead of the device, so that a branch makes it wait."""
    largest_flat_update: float = 0
    """Up to this many trained elements, an update is fastest on joined tensors."""

    @abstractmethod
    def allocate(self, array: Array) -> Slot:
        """Copy the array to new device memory for a variable."""


class Caller(Protocol):
    """A module, as far as error messages and node names need it."""

    created_at: str

    def named_modules(self) -> Mapping[str, Caller]: ...


class Interpreter(Origin):
    """Serves one call of a function of tensors."""

    def __init__(self) -> None:
        self.modules: list[Caller] = []
        self.line = ""
        """The line that the running op came from, where that is not on the stack."""
        self.differentiating = False
        self.recomputing = False
        # The modules that are recomputed whenever they are called, by id, and how often that was.
        self.blocks: dict[int, int] = {}
        # Tensors under `value_and_grad`, by id, and the handles that stand for them there.
        self.watched: dict[int, Handle] = {}
        self.before_write: Callable[[Variable, str], None] | None = None
        self.passes: list[Pass] = []
        # The type in which mixed precision computes matmuls at this point.
        self.matmul_dtype = "float32"
        # That of an output layer that the loss computes, which is outside mixed precision.
        self.output_layer_dtype = "float32"
        self.lengths: dict[str, Length] = {}
        # The tensors that hold the values of free sizes, so that each is computed once.
        self.size_tensors: dict[int, Tensor] = {}
        self._paths: dict[Caller, dict[Caller, str]] = {}
        self._draws: Counter[str] = Counter()

    @abstractmethod
    def apply(self, call: Call, inputs: Sequence[Handle]) -> Sequence[Handle]: ...

    @abstractmethod
    def constant(self, array: Array) -> Handle: ...

    @abstractmethod
    def state(self, variable: Variable) -> Handle: ...

    @abstractmethod
    def uniform(self, shape: Shape, key: tuple[str, int]) -> Tensor: ...

    @abstractmethod
    def differentiate(
        self, loss_of: Callable[[Sequence[Handle]], Handle], inputs: Sequence[Handle]
    ) -> Sequence[Handle]:
        """Call `loss_of` once on placeholders for `inputs`, and return the loss's gradients."""

    @abstractmethod
    def when(self, condition: Tensor, action: Callable[[], object]) -> None: ...

    @abstractmethod
    def recompute(self, function: Callable[[], T]) -> T:
        """Call `function` once, and have the backward pass repeat its ops."""

    def note_write(self, variable: Variable, op: str) -> None:
        """Hear that `op` is about to change `variable`."""
        variable.is_written = True
        if self.before_write is not None:
            self.before_write(variable, op)

    def input_with(self, name: str) -> tuple[Tensor, int]:
        """Return an input that has the free size `name`, and the axis."""
        raise NotImplementedError("Only a traced function has free sizes.")

    def run(self, function: Callable[[], T]) -> T:
        token = _active.set(self)
        try:
            return function()
        finally:
            _active.reset(token)

    @contextlib.contextmanager
    def rewriting(self, rewrite: Pass) -> Iterator[None]:
        self.passes.append(rewrite)
        try:
            yield
        finally:
            self.passes.pop()

    def module_path(self) -> str:
        """Return the attribute path from the outermost running module to the innermost."""
        if not self.modules:
            return ""
        root = self.modules[0]
        if root not in self._paths:
            self._paths[root] = {module: path for path, module in root.named_modules().items()}
        paths = self._paths[root]
        return next(paths[module] for module in reversed(self.modules) if module in paths)

    def next_draw(self) -> tuple[str, int]:
        """Name a random draw by its module path and by how many were made there before it."""
        path = self.module_path()
        self._draws[path] += 1
        return path, self._draws[path]

    def source(self) -> str:
        """Return the user's line that led here, or else the one that made the layer."""
        return self.line or user_line() or (self.modules[-1].created_at if self.modules else "")


def active() -> Interpreter | None:
    return _active.get()


def current() -> Interpreter:
    interpreter = _active.get()
    if interpreter is None:
        raise model_error(
            "tensors are computed only inside a compiled function.",
            'Wrap the code with unitrain.compile(function, backend, mode="eager"), '
            "or take a result's value with .numpy(). In a constructor, use NumPy arrays.",
        )
    return interpreter


def is_model_code(file: str) -> bool:
    """Shipped models count as such."""
    return not file.startswith(_LIBRARY_PREFIX) or file.startswith(_MODELS_PREFIX)


def user_line() -> str:
    """Return the innermost line of model code on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not Interpreter.run.__code__:
        file = frame.f_code.co_filename
        if is_model_code(file) and not frame.f_globals.get("__name__", "").startswith("torch."):
            return f"{file}, line {frame.f_lineno}"
        frame = frame.f_back
    return ""


def model_error(cause: str, remedy: str, kind: type[ModelError] = ModelError) -> ModelError:
    """Build an error that starts with the user's line and the module that is running."""
    interpreter = _active.get()
    places = [interpreter.source() if interpreter else user_line()]
    if interpreter and interpreter.modules:
        path, name = interpreter.module_path(), type(interpreter.modules[-1]).__name__
        places.append(f"in {path} ({name})" if path else f"in {name}")
    where = ", ".join(filter(None, places))
    return kind(f"{where}: {cause}" if where else cause, remedy)


def shape_error(cause: str, remedy: str) -> ModelError:
    return model_error(cause, remedy, ShapeError)
