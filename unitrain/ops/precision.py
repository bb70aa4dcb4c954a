"""Mixed precision, as a pass that casts around ops. Model code goes on seeing float32."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Literal, cast

from unitrain.ops.interpreter import Call, Handle, Interpreter, current
from unitrain.ops.primitive import Primitive
from unitrain.ops.spec import Array, DType, Spec
from unitrain.ops.tensors import Tensor

Level = Literal["O0", "O1", "O2"]
Half = Literal["float16", "bfloat16"]

_MATMULS = {"conv2d", "linear", "matmul"}
# Under O2 these stay in half precision if all their operands are in it. None of them sums much.
_FOLLOWERS = {
    *("relu", "silu", "sigmoid", "add", "multiply", "max_pool2d"),
    *("reshape", "permute", "concat", "slice"),
}
_NORMS = {"batch_norm", "batch_norm_train", "layer_norm"}


class _HalfTensor(Tensor):
    """Has the spec of a float32 tensor, and is cast to one only if an op needs that."""

    def __init__(self, spec: Spec, half: Handle, dtype: Half, interpreter: Interpreter) -> None:
        super().__init__(spec, None, interpreter)
        self.half = half
        self._widen = partial(_cast, interpreter, half, _with_dtype(spec, dtype), "float32")

    def _own_handle(self, interpreter: Interpreter) -> Handle:
        super()._own_handle(interpreter)
        return self._widened()

    def numpy(self) -> Array:
        return self.origin.read(self._widened())

    def _widened(self) -> Handle:
        if self.raw_handle is None:
            self.raw_handle = self._widen()
        return self.raw_handle


def _with_dtype(spec: Spec, dtype: str) -> Spec:
    return Spec(spec.shape, cast(DType, dtype))


def _cast(interpreter: Interpreter, handle: Handle, spec: Spec, dtype: str) -> Handle:
    call = Call("cast", {"dtype": dtype}, (spec,), (_with_dtype(spec, dtype),))
    return interpreter.apply(call, [handle])[0]


def _narrowed(x: Tensor, dtype: Half) -> Handle:
    interpreter = current()
    if isinstance(x, _HalfTensor) and id(x) not in interpreter.watched:
        return x.half
    return _cast(interpreter, x.handle(interpreter), x.spec, dtype)


def _rewrite(
    level: Level, dtype: Half, op: Primitive, operands: Sequence[Tensor], attrs: Mapping[str, Any]
) -> list[Tensor]:
    interpreter = current()
    are_half = [level == "O2" and isinstance(x, _HalfTensor) for x in operands]
    if op.name in _MATMULS or (op.name in _FOLLOWERS and all(are_half)):
        call = op.resolve(operands, attrs)
        (spec,) = call.outputs
        inputs = tuple(_with_dtype(x.spec, dtype) for x in operands)
        call = call._replace(inputs=inputs, outputs=(_with_dtype(spec, dtype),))
        (half,) = interpreter.apply(call, [_narrowed(x, dtype) for x in operands])
        return [_HalfTensor(spec, half, dtype, interpreter)]
    results = op.run(*operands, **attrs)
    if op.name in _NORMS and are_half[0]:
        return [_HalfTensor(y.spec, _narrowed(y, dtype), dtype, interpreter) for y in results]
    return results


def mixed_precision(level: Level, dtype: Half = "float16") -> AbstractContextManager[None]:
    """Inside a compiled function, compute what follows as `train.amp` describes."""
    return nullcontext() if level == "O0" else current().rewriting(partial(_rewrite, level, dtype))
