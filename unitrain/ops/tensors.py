"""The tensor that model code sees: a spec, a handle, and the usual operators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from unitrain import ops
from unitrain.errors import ModelError
from unitrain.ops.interpreter import Handle, Interpreter, Origin, model_error, shape_error
from unitrain.ops.pytorch.keywords import like_its_op
from unitrain.ops.pytorch.methods import Count, PyTorchMethods, count_of, shape_of
from unitrain.ops.spec import Array, DType, Shape, Spec

Axes: TypeAlias = int | Sequence[int] | None
"""One axis, several, or None for all. A negative one counts from the last."""

_REFLECTED = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "equal": "__eq__",
    "not_equal": "__ne__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
}


def _numpy_error(name: str) -> ModelError:
    return model_error(
        f"NumPy's {name} got a unitrain tensor.",
        "Use unitrain.ops or the tensor's methods. Outside a graph, tensor.numpy() gives an array.",
    )


class Tensor(PyTorchMethods):
    """An immutable array on a device, or its placeholder while a function is traced.

    It has Python's operators, and NumPy's broadcasting and indexing. Most ops are also its methods,
    as in PyTorch. It is never empty, and its shape cannot depend on values.
    """

    HANDLES: tuple[str, ...] = ("raw_handle",)
    """The attributes that hold the value."""

    def __init__(self, spec: Spec, handle: Handle, origin: Origin) -> None:
        self.spec = spec
        self.raw_handle = handle
        self.origin = origin

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy brings `array + tensor` here too, which is the tensor's own operator."""
        reflected = _REFLECTED.get(ufunc.__name__)
        if reflected and method == "__call__" and not options and inputs[1] is self:
            return getattr(self, reflected)(inputs[0])
        raise _numpy_error(ufunc.__name__)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        try:
            return super().__array_function__(function, types, args, kwargs)
        except TypeError as error:
            # np.sum and the like call the tensor's method, with arguments that only NumPy has.
            raise _numpy_error(function.__name__) from error

    @classmethod
    def __torch_function__(cls, function: Any, *details: Any, **named_details: Any) -> NoReturn:
        raise model_error(
            f"PyTorch's {getattr(function, '__name__', 'function')} got a unitrain tensor.",
            "Only a whole model is imported from PyTorch. In a loss or a task, use unitrain.ops, "
            "which has the same functions.",
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self

    def handle(self, interpreter: Interpreter) -> Handle:
        """Return what stands for this tensor in `interpreter`."""
        watched = interpreter.watched.get(id(self))
        return self._own_handle(interpreter) if watched is None else watched

    def _own_handle(self, interpreter: Interpreter) -> Handle:
        if interpreter is not self.origin:
            raise model_error(
                "a tensor from another call of a compiled function is used here.",
                "Pass it as an argument, or keep it in an nn.Buffer.",
            )
        return self.raw_handle

    @property
    def shape(self) -> Shape:
        """The size of each axis, as a tuple."""
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        """The element type: "float32", "int32", "int64" or "bool"."""
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.spec.shape)

    @property
    def size(self) -> Count:
        """The number of elements. It can also be called, as PyTorch's `size` is."""
        return count_of(self.spec.shape)

    def numpy(self) -> Array:
        """Wait for the value and copy it to the host. Graph mode has no values while it traces."""
        return self.origin.read(self.raw_handle)

    def item(self) -> Any:
        """Return the only element as a Python number. It waits for the device, as `numpy` does."""
        if self.size != 1:
            raise shape_error(
                f"a tensor of shape {self.shape} is used as a single value.",
                "Reduce it first, with .sum(), .any() or .all().",
            )
        return self.numpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.numpy()
        return array if dtype is None else array.astype(dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __repr__(self) -> str:
        values = f", {self.numpy()}" if self.origin.has_values else ""
        return f"Tensor({self.spec}{values})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar tensor has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        return ops.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise model_error(
            "tensors cannot be changed in place.", "Build a new one with ops.where or ops.concat."
        )

    def __add__(self, other: Operand) -> Tensor:
        return ops.add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return ops.add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return ops.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return ops.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return ops.multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return ops.multiply(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return ops.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return ops.divide(other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return ops.floor_divide(self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return ops.floor_divide(other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return ops.remainder(self, other)

    def __rmod__(self, other: Operand) -> Tensor:
        return ops.remainder(other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return ops.power(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return ops.power(other, self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return ops.matmul(self, other)

    def __neg__(self) -> Tensor:
        return ops.negative(self)

    def __abs__(self) -> Tensor:
        return ops.abs(self)

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return ops.equal(self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return ~ops.equal(self, other)

    __hash__ = object.__hash__

    def __lt__(self, other: Operand) -> Tensor:
        return ops.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return ops.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return ops.less(other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return ops.less_equal(other, self)

    def __and__(self, other: Operand) -> Tensor:
        return ops.logical_and(self, other)

    def __or__(self, other: Operand) -> Tensor:
        return ops.logical_or(self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return (self | other) & ~(self & other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Tensor:
        return ops.logical_not(self)

    @property
    def T(self) -> Tensor:  # noqa: N802
        """The tensor with its axes in reverse order."""
        return ops.permute(self, range(self.ndim)[::-1])

    def astype(self, dtype: DType) -> Tensor:
        """Convert to another element type, as `ops.cast` does."""
        return ops.cast(self, dtype)

    def detach(self) -> Tensor:
        """Return the same value, through which no gradient flows."""
        return ops.detach(self)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """Change the shape, given as a tuple or size by size. One size may be -1."""
        return ops.reshape(self, shape_of(shape))

    @like_its_op
    def flatten(self, start: int = 0, end: int = -1) -> Tensor:
        """Merge the axes from `start` to `end`, both included."""
        return ops.flatten(self, start, end)

    def permute(self, *axes: int | Sequence[int]) -> Tensor:
        """Reorder the axes, given as a tuple or one by one."""
        return ops.permute(self, shape_of(axes))

    @like_its_op
    def transpose(self, first: int, second: int) -> Tensor:
        """Swap two axes."""
        return ops.transpose(self, first, second)

    @like_its_op
    def squeeze(self, axis: int | None = None) -> Tensor:
        """Drop an axis of size 1, or all of them."""
        return ops.squeeze(self, axis)

    @like_its_op
    def unsqueeze(self, axis: int) -> Tensor:
        """Insert an axis of size 1."""
        return ops.unsqueeze(self, axis)

    @like_its_op
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Add up over one axis, several, or by default all."""
        return ops.sum(self, axis, keepdims)

    @like_its_op
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Average over one axis, several, or by default all."""
        return ops.mean(self, axis, keepdims)

    @like_its_op
    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Return the largest element. With PyTorch's `dim=`, return `(values, indices)`."""
        return ops.max(self, axis, keepdims)

    @like_its_op
    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Return the smallest element. With PyTorch's `dim=`, return `(values, indices)`."""
        return ops.min(self, axis, keepdims)

    @like_its_op
    def any(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Tell whether any element is true or not zero."""
        return ops.any(self, axis, keepdims)

    @like_its_op
    def all(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Tell whether every element is true or not zero."""
        return ops.all(self, axis, keepdims)

    @like_its_op
    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """Return the position of the first largest element, as int64."""
        return ops.argmax(self, axis, keepdims)


Operand: TypeAlias = Tensor | Array | float
"""A tensor, or a NumPy array or a number, which becomes a constant."""
