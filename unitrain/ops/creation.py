"""Constant, range and random tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unitrain.ops.free_sizes import BATCH, FreeSize, evaluate, is_symbolic
from unitrain.ops.interpreter import current, shape_error
from unitrain.ops.primitive import COPY, Primitive, composite, primitive
from unitrain.ops.spec import DTYPES, DType, Shape, Spec, as_array
from unitrain.ops.tensors import Tensor

_ONES_LIKE = Primitive("ones_like", lambda x: x)


@primitive("cast")
def _cast(x: Spec, *, dtype: DType) -> Spec:
    if dtype not in DTYPES:
        raise shape_error(f"{dtype!r} is no element type.", f"Use one of {', '.join(DTYPES)}.")
    return Spec(x.shape, dtype)


@primitive("random_uniform")
def random_uniform(*, shape: Shape) -> Spec:
    return Spec(shape, "float32")


@primitive("axis_size")
def _axis_size(x: Spec, *, axis: int) -> Spec:
    return Spec((), "int64")


@primitive("range")
def _range(count: Spec, *, size: int) -> Spec:
    """`size` is the free size whose value `count` holds."""
    return Spec((size,), "int64")


@composite("size", lambda *, size: Spec((), "int64"))
def size_tensor(*, size: Any) -> Tensor:
    """The value of a size. A free one is read from the shapes of the inputs."""
    if not isinstance(size, FreeSize):
        return tensor(size, "int64")
    interpreter = current()
    known: dict[Any, Tensor] = interpreter.size_tensors
    if size not in known:
        sources = {name: interpreter.input_with(name) for name in sorted(size.names)}
        values = {name: _axis_size(x, axis=axis) for name, (x, axis) in sources.items()}
        known[size] = values[repr(size)] if repr(size) in values else evaluate(size, values)
    return known[size]


@composite("arange", lambda *, size: Spec((size,), "int64"))
def _arange(*, size: int) -> Tensor:
    return _range(size_tensor(size=size), size=size) if is_symbolic(size) else arange(size)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Convert to another element type. Floats are cut towards zero to make integers."""
    return x if x.dtype == dtype else _cast(x, dtype=dtype)


def tensor(data: Tensor | FreeSize | ArrayLike, dtype: DType | None = None) -> Tensor:
    """Make a constant. Floats of any width become float32."""
    if isinstance(data, Tensor):
        return cast(data, dtype or data.dtype)
    if isinstance(data, FreeSize) and BATCH not in data.names:
        return cast(size_tensor(size=data), dtype or "int64")
    interpreter, array = current(), as_array(np.asarray(data, dtype=dtype))
    return Tensor(Spec.of(array), interpreter.constant(array), interpreter)


def copy(x: Tensor) -> Tensor:
    """Take a snapshot, which keeps its value when the variable `x` changes."""
    return COPY(x)


def arange(*bounds: Any, dtype: DType | None = None) -> Tensor:
    """Count as `range` does: `arange(stop)` or `arange(start, stop[, step])`."""
    if not any(map(is_symbolic, bounds)) or bounds[2:] not in ((), (1,)):
        return tensor(np.arange(*(np.asarray(bound) for bound in bounds)), dtype)
    start, stop = (0, *bounds[:2])[-2:]
    if not (size := stop - start) > 0:
        raise shape_error(f"arange{bounds} is empty.", "Tensors cannot be empty.")
    counted = _arange(size=size)
    return tensor(counted if start == 0 else counted + start, dtype)


def ones_like(x: Tensor, dtype: DType | None = None) -> Tensor:
    """Return ones in the shape of `x`, and by default in its element type."""
    return cast(_ONES_LIKE(x), dtype or x.dtype)


def uniform(shape: Sequence[int]) -> Tensor:
    """Draw from [0, 1). Row `i` of the result belongs to sample `i` of the batch."""
    interpreter = current()
    sizes = tuple(size if is_symbolic(size) else int(size) for size in shape)
    return interpreter.uniform(sizes, interpreter.next_draw())
