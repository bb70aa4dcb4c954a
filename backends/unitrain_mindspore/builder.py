"""What a lowering calls MindSpore through, so that one lowering serves both modes."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np

from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Array

DTYPES = {"bool": ms.bool_, "int32": ms.int32, "int64": ms.int64, "float32": ms.float32}
DTYPES |= {"float16": ms.float16, "bfloat16": ms.bfloat16}


class Builder(ABC):
    call: Call

    @abstractmethod
    def __call__(self, op: Callable[..., Any], *args: Any, pick: int | None = None) -> Handle:
        """Run a MindSpore op, or write the line that will. `pick` selects one of its results."""

    @abstractmethod
    def constant(self, array: Array) -> Handle: ...

    def is_variable(self, operand: Handle) -> bool:
        """Tell whether a compiler has to order the reads of `operand` among its writes."""
        return False

    def late(self, position: int) -> Handle:
        """Return an operand in a form that a compiler cannot use before it has all the others."""
        raise NotImplementedError("Only a compiled graph is reordered.")

    def unpack(self, results: Handle, count: int) -> list[Handle]:
        """Return each of an op's several results."""
        return list(results)

    def own_seed(self) -> int | None:
        """A seed for one random op, where MindSpore's own choice would repeat another op's."""
        return None

    def scalar(self, value: float) -> Handle:
        return self.constant(np.array(value, np.float32))


@functools.cache
def cached(primitive: type, *args: Any, **kwargs: Any) -> Any:
    """Build a primitive once, because that takes longer than most ops do."""
    return primitive(*args, **kwargs)
