"""State: tensors that outlive a call, stay on the device, and can be changed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from unitrain import ops
from unitrain.errors import ModelError, ShapeError
from unitrain.ops.interpreter import Call, Handle, Interpreter, Runtime, Slot, active, model_error
from unitrain.ops.spec import Array, DType, Shape, Spec, as_array, dtype_name
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.tracking import recording
from unitrain.utils.lazy_tensor import BFLOAT16, LazyTensor, Provenance, numpy_dtype

Initializer = Callable[[Shape, np.random.Generator], ArrayLike]
"""A function that returns initial values for a shape, from a random generator."""
_clock = itertools.count(1)


class Variable(Tensor):
    """Made from its value, or from a shape and the initialiser that `Module.init` will run.

    The value moves to whichever runtime uses it, and stays there until another one does.
    A `LazyTensor` is read only then.
    """

    set_at = 0
    """Orders the calls of `set`, on all variables."""
    is_written = False
    """Whether an op has ever been set to change it. A compiled one may run again unnoticed."""
    _provenance: Provenance | None = None

    def __init__(
        self,
        value_or_shape: ArrayLike | Sequence[int],
        init: Initializer | None = None,
        dtype: DType = "float32",
    ) -> None:
        self.initializer = init
        self._host: Array | LazyTensor | None = None
        self._slots: dict[Runtime, Slot] = {}
        self._holder: Slot | None = None
        if init is not None:
            self.spec = Spec(tuple(np.atleast_1d(value_or_shape).astype(int).tolist()), dtype)
        elif isinstance(value_or_shape, tuple):
            raise model_error(
                f"{type(self).__name__} got the shape {value_or_shape} but no initialiser.",
                "Add one, such as nn.init.zeros, or pass the value as an array.",
            )
        elif isinstance(value_or_shape, LazyTensor):
            stored = value_or_shape.dtype
            nearest = stored if stored == BFLOAT16 else as_array(np.zeros(0, stored)).dtype
            self._host = value_or_shape.astype(nearest)
            self.spec = Spec(self._host.shape, cast(DType, nearest.name))
            self._provenance = self._host.provenance
        else:
            array = np.asarray(value_or_shape)
            is_narrow = dtype_name(array.dtype) == "bfloat16"
            self._host = (array.view(BFLOAT16) if is_narrow else as_array(value_or_shape)).copy()
            self.spec = Spec.of(self._host)

    @property
    def dtype(self) -> DType:
        """Inside a compiled function, a bfloat16 variable is read as float32."""
        return self.spec.dtype if active() is None else self.spec.widened.dtype

    @property
    def is_set(self) -> bool:
        """Whether it has a value, from its constructor, `Module.init` or loaded weights."""
        return self._host is not None or self._holder is not None

    @property
    def provenance(self) -> Provenance | None:
        """Where the value can be read again, as long as it is the pretrained one."""
        return None if self.is_written else self._provenance

    def numpy(self) -> Array:
        """Return a copy of the current value on the host."""
        interpreter = active()
        if interpreter is not None:
            return interpreter.read(interpreter.state(self))
        return self._value().copy()

    def lazy(self, borrow: bool = False) -> LazyTensor:
        """Return a tensor that downloads the value when it is read, as the value is then.

        With `borrow`, an array may be the variable's own memory, so it must be dropped at once.
        """

        def value() -> Array:
            return self._holder.borrow() if borrow and self._holder else self._value()

        return LazyTensor(self.shape, self.dtype, value, self.provenance)

    def set(self, value: ArrayLike) -> None:
        """Replace the value from the host, outside any compiled function."""
        if active() is not None:
            raise model_error("set() is called inside a compiled function.", "Use assign() there.")
        dtype = numpy_dtype(self.dtype)
        array: Array | LazyTensor = (
            value.astype(dtype)
            if isinstance(value, LazyTensor)
            else np.array(value, dtype, order="C")
        )
        if array.shape != self.shape:
            raise ShapeError(
                f"A variable of shape {self.shape} cannot take a value of shape {array.shape}.",
                "Pass a value of the variable's shape.",
            )
        self._host, self._holder = array, None
        self._provenance = array.provenance if isinstance(array, LazyTensor) else None
        self.set_at = next(_clock)

    def convert(self, dtype: str) -> None:
        """Change the element type between float32 and bfloat16, wherever the value is."""
        if active() is not None:
            raise model_error(
                "convert() is called inside a compiled function.", "Use a cast there."
            )
        if dtype == self.dtype:
            return
        if {dtype, self.dtype} != {"float32", "bfloat16"}:
            raise ModelError(
                f"A variable of {self.dtype} cannot be converted to {dtype}.",
                "Convert between float32 and bfloat16 only.",
            )
        value = self._value() if self._holder is not None else self._host
        self._host = None if value is None else value.astype(numpy_dtype(dtype))
        # The device's memory has the old type, so none of it can be used again.
        self._holder, self._slots = None, {}
        self.spec = Spec(self.shape, cast(DType, dtype))
        self._provenance = self._provenance and self._provenance.cast(dtype)

    def reset(self, init: Initializer) -> None:
        """Drop the value, so that the next `Module.init` draws one from `init`."""
        if active() is not None:
            raise model_error("a variable is initialised inside forward.", "Do it in __init__.")
        self.initializer, self._host, self._holder = init, None, None
        self._provenance = None

    def assign(self, value: Operand) -> None:
        """Replace the value on the device, inside a compiled function."""
        ops.assign(self, value)

    def _refuse_in_place(self, other: object) -> NoReturn:
        # Python would rebind the name to a new tensor, and the variable would stay as it is.
        raise model_error(
            f"`+=` and the like do not change a {type(self).__name__.lower()}.",
            "Write variable.assign(variable + value), or x = x + value for a new tensor.",
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse_in_place

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("requires_grad", "stop_gradient", "data"):
            raise model_error(
                f"setting `{name}` would have no effect.",
                "Freeze with parameter.trainable = False, and load with parameter.set(array).",
            )
        super().__setattr__(name, value)

    def slot(self, runtime: Runtime) -> Slot:
        """Return this variable's memory in `runtime`, holding its current value."""
        slot = self._slots.get(runtime)
        if slot is None:
            slot = self._slots[runtime] = runtime.allocate(self._value())
        elif slot is self._holder:
            return slot
        else:
            slot.write(self._value())
        self._host, self._holder = None, slot
        return slot

    def _value(self) -> Array:
        if self._holder is not None:
            return self._holder.read()
        if self._host is None:
            raise ModelError(
                f"A {type(self).__name__.lower()} of shape {self.shape} has no value yet.",
                "Call model.init(seed) first, or load weights. Layers are made in __init__, "
                "and not in forward.",
            )
        return np.asarray(self._host)

    def _own_handle(self, interpreter: Interpreter) -> Handle:
        # So that a graph is traced again after `convert`.
        if (reads := recording.get()) is not None:
            reads.note(self, "spec", self.spec)
        stored = interpreter.state(self)
        if self.spec.dtype != "bfloat16":
            return stored
        widen = Call("cast", {"dtype": "float32"}, (self.spec,), (self.spec.widened,))
        return interpreter.apply(widen, [stored])[0]

    # Unlike other tensors it changes, so a copy must be a real one.
    __deepcopy__ = None  # type: ignore[assignment]

    def __getstate__(self) -> dict[str, Any]:
        # A copy takes the value along and leaves the device's memory behind.
        host = self._value() if self._holder is not None else self._host
        return {**vars(self), "_host": host, "_slots": {}, "_holder": None, "set_at": 0}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.spec})"


class Parameter(Variable):
    """A variable that optimizers train, unless `trainable` is set to False.

    Make it from an array, or from a shape and an initialiser: `Parameter((3,), nn.init.zeros)`.
    """

    _trainable = True

    @property
    def trainable(self) -> bool:
        """Whether optimizers change it. Set it to False to freeze the parameter."""
        if (reads := recording.get()) is not None:
            reads.note(self, "_trainable", self._trainable)
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = bool(trainable)


class Buffer(Variable):
    """A variable that is saved with the model but not trained, such as a running mean."""
