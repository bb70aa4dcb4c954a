"""Ops that make tensors from host values, shapes or chance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unitrain.ops.interpreter import current, shape_error
from unitrain.ops.primitive import COPY, Primitive, primitive
from unitrain.ops.spec import DTYPES, DType, Shape, Spec, as_array, is_symbolic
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


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Convert to another element type. Floats are cut towards zero to make integers."""
    return x if x.dtype == dtype else _cast(x, dtype=dtype)


def tensor(data: Tensor | ArrayLike, dtype: DType | None = None) -> Tensor:
    """Make a constant. Floats of any width become float32."""
    if isinstance(data, Tensor):
        return cast(data, dtype or data.dtype)
    interpreter, array = current(), as_array(np.asarray(data, dtype=dtype))
    return Tensor(Spec.of(array), interpreter.constant(array), interpreter)


def copy(x: Tensor) -> Tensor:
    """Take a snapshot, which keeps its value when the variable `x` changes."""
    return COPY(x)


def arange(*bounds: Any, dtype: DType | None = None) -> Tensor:
    """Count as `range` does: `arange(stop)` or `arange(start, stop[, step])`."""
    return tensor(np.arange(*(np.asarray(bound) for bound in bounds)), dtype)


def ones_like(x: Tensor) -> Tensor:
    return _ONES_LIKE(x)


def uniform(shape: Sequence[int]) -> Tensor:
    """Draw from [0, 1). Row `i` of the result belongs to sample `i` of the batch."""
    interpreter = current()
    sizes = tuple(size if is_symbolic(size) else int(size) for size in shape)
    return interpreter.uniform(sizes, interpreter.next_draw())
