"""Mixed precision, as a pass that casts around ops. Model code goes on seeing float32."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, cast

from unitrain.ops.interpreter import Call, Handle, Interpreter, current
from unitrain.ops.primitive import Primitive
from unitrain.ops.spec import Array, DType, Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Variable

Level = Literal["O0", "O1", "O2"]
Half = Literal["float16", "bfloat16"]

_MATMULS = {"conv2d", "linear", "matmul", "bfloat16_matmul", "flash_attention"}
# Under O2 these stay in half precision if all their operands are in it. None of them sums much.
_FOLLOWERS = {
    *("relu", "silu", "sigmoid", "add", "multiply", "max_pool2d"),
    *("reshape", "permute", "concat", "slice"),
}
_NORMS = {"batch_norm", "batch_norm_train", "batch_norm_moments", "layer_norm"}


class _HalfTensor(Tensor):
    """Has the spec of a float32 tensor, and is cast to one only if an op needs that."""

    HANDLES = ("raw_handle", "half")

    def __init__(self, spec: Spec, half: Handle, dtype: Half, interpreter: Interpreter) -> None:
        super().__init__(spec, None, interpreter)
        self.half = half
        self._widen = partial(_cast, interpreter, spec=_with_dtype(spec, dtype), dtype="float32")

    def _own_handle(self, interpreter: Interpreter) -> Handle:
        super()._own_handle(interpreter)
        return self._widened()

    def numpy(self) -> Array:
        return self.origin.read(self._widened())

    def _widened(self) -> Handle:
        if self.raw_handle is None:
            self.raw_handle = self._widen(self.half)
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
    if isinstance(x, Variable) and x.spec.dtype == "bfloat16":
        stored = interpreter.state(x)
        return stored if dtype == "bfloat16" else _cast(interpreter, stored, x.spec, dtype)
    return _cast(interpreter, x.handle(interpreter), x.spec, dtype)


def _in_half(
    op: Primitive, operands: Sequence[Tensor], attrs: Mapping[str, Any], count: int, dtype: Half
) -> Call:
    """Return the call with its first `count` operands and its first result in half precision."""

    def halved(specs: Sequence[Spec], count: int) -> tuple[Spec, ...]:
        first = (_with_dtype(x, dtype) if x.dtype == "float32" else x for x in specs[:count])
        return *first, *specs[count:]

    call = op.resolve(operands, attrs)
    return call._replace(inputs=halved(call.inputs, count), outputs=halved(call.outputs, 1))


def _apply(op: Primitive, call: Call, operands: Sequence[Tensor], dtype: Half) -> list[Tensor]:
    interpreter = current()
    handles = [
        _narrowed(x, dtype) if spec.dtype == dtype else op.handle_of(interpreter, position, x)
        for position, (x, spec) in enumerate(zip(operands, call.inputs, strict=True))
    ]
    half, *others = interpreter.apply(call, handles)
    first = _HalfTensor(_with_dtype(call.outputs[0], "float32"), half, dtype, interpreter)
    return [first, *(Tensor(*x, interpreter) for x in zip(call.outputs[1:], others, strict=True))]


def _rewrite(
    level: Level, dtype: Half, op: Primitive, operands: Sequence[Tensor], attrs: Mapping[str, Any]
) -> list[Tensor]:
    interpreter = current()
    are_half = [level == "O2" and isinstance(x, _HalfTensor) for x in operands]
    if op.name in _MATMULS or (op.name in _FOLLOWERS and all(are_half)):
        return _apply(op, _in_half(op, operands, attrs, len(operands), dtype), operands, dtype)
    if op.name not in _NORMS or not are_half[0]:
        return op.run(*operands, **attrs)
    # Such a kernel keeps its weights and its statistics in float32.
    if interpreter.fuses(call := _in_half(op, operands, attrs, 1, dtype)):
        return _apply(op, call, operands, dtype)
    y, *others = op.run(*operands, **attrs)
    return [_HalfTensor(y.spec, _narrowed(y, dtype), dtype, interpreter), *others]


@contextmanager
def _computing_in(level: Level, dtype: Half) -> Iterator[None]:
    interpreter = current()
    outer, interpreter.matmul_dtype = interpreter.matmul_dtype, dtype
    try:
        with interpreter.rewriting(partial(_rewrite, level, dtype)):
            yield
    finally:
        interpreter.matmul_dtype = outer


def mixed_precision(level: Level, dtype: Half = "float16") -> AbstractContextManager[None]:
    """Inside a compiled function, compute what follows as `train.amp` describes."""
    return nullcontext() if level == "O0" else _computing_in(level, dtype)


def output_layer_precision() -> AbstractContextManager[None]:
    """For a layer that a loss computes: the precision that the model's own layers had."""
    interpreter = current()
    if interpreter.matmul_dtype != "float32" or interpreter.output_layer_dtype == "float32":
        return nullcontext()
    return _computing_in("O1", cast(Half, interpreter.output_layer_dtype))
