"""The ops that a graph holds. All other ops are written in terms of them.

Every target lowers each primitive op. A composite op has a decomposition into other ops, which
runs unless the target has a fused kernel for it. An optional op stands for a vendor's kernel in its
exact form: its caller asks whether the target has it, and composes the same result otherwise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unitrain.ops.interpreter import Call, Handle, Interpreter, current, model_error, shape_error
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Variable

# Checks the operands' specs and the attributes, and returns the spec of each result.
Rule = Callable[..., Spec | tuple[Spec, ...] | None]

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False)
class Primitive:
    name: str
    rule: Rule
    writes: tuple[int, ...] = ()
    """The positions of the operands that are variables and are changed in place."""
    view: bool = False
    """Whether a framework may return its operand's own memory."""
    decomposition: Callable[..., Tensor | Sequence[Tensor]] | None = None
    is_optional: bool = False
    writes_from: int | None = None
    """The operands from this position on are changed in place too."""
    bfloat16_operand: int | None = None
    """The position of a variable that it reads in bfloat16. Any other is cast to float32 first."""

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __call__(self, *operands: Tensor, **attrs: Any) -> Tensor:
        (result,) = self.run(*operands, **attrs)
        return result

    def run(self, *operands: Tensor, **attrs: Any) -> list[Tensor]:
        interpreter = current()
        for operand in operands:
            if not isinstance(operand, Tensor):
                raise model_error(
                    f"{self.name} got a {type(operand).__name__} where it takes a tensor.",
                    "Convert it with ops.tensor(...).",
                )
        if self.decomposition and not interpreter.fuses(self.resolve(operands, attrs)):
            result = self.decomposition(*operands, **attrs)
            return [result] if isinstance(result, Tensor) else list(result)
        if interpreter.passes:
            rewrite = interpreter.passes.pop()
            try:
                return rewrite(self, operands, attrs)
            finally:
                interpreter.passes.append(rewrite)
        call = self.resolve(operands, attrs)
        handles = [self.handle_of(interpreter, *entry) for entry in enumerate(operands)]
        results = interpreter.apply(call, handles)
        return [Tensor(*result, interpreter) for result in zip(call.outputs, results, strict=True)]

    def resolve(self, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Call:
        """Check the operands, and work out the results' specs."""
        # A rule that compares lengths narrows their range, so it has to run each time.
        resolve = _resolve.__wrapped__ if current().lengths else _resolve
        return resolve(self, tuple(operand.spec for operand in operands), tuple(attrs.items()))

    def is_available(self, *operands: Tensor | Spec, **attrs: Any) -> bool:
        """Tell whether the target has this optional op for such operands."""
        specs = tuple(x.spec.widened if isinstance(x, Tensor) else x for x in operands)
        return current().fuses(Call(self.name, attrs, specs, ()))

    @property
    def has_effects(self) -> bool:
        return bool(self.writes) or self.writes_from is not None

    def changes(self, position: int) -> bool:
        """Tell whether the operand at `position` is changed in place."""
        start = self.writes_from
        return position in self.writes or (start is not None and position >= start)

    def handle_of(self, interpreter: Interpreter, position: int, operand: Tensor) -> Handle:
        """Return what the op gets for an operand."""
        if operand.spec.dtype == "bfloat16":
            assert isinstance(operand, Variable)
            if self.changes(position):
                raise model_error(
                    "a bfloat16 variable is changed.", 'Call its convert("float32") first.'
                )
            if position == self.bfloat16_operand:
                return interpreter.state(operand)
        elif self.changes(position):
            if interpreter.differentiating and not isinstance(operand, Buffer):
                raise model_error(
                    "a parameter is changed inside value_and_grad.",
                    "Change it afterwards, or make it an nn.Buffer.",
                )
            assert isinstance(operand, Variable)
            interpreter.note_write(operand, self.name)
        elif isinstance(operand, Variable) and self is not COPY:
            # Variables change in place. That must reach neither a view taken earlier, nor the
            # operand that a framework has kept for its backward pass.
            kept_for_backward = interpreter.differentiating and isinstance(operand, Buffer)
            if self.view or kept_for_backward:
                operand = COPY(operand)
        return operand.handle(interpreter)


@functools.lru_cache(maxsize=4096)
def _resolve(op: Primitive, specs: tuple[Spec, ...], attrs: tuple[tuple[str, Any], ...]) -> Call:
    specs = tuple(x if n == op.bfloat16_operand else x.widened for n, x in enumerate(specs))
    result = op.rule(*specs, **dict(attrs))
    return Call(
        op.name, dict(attrs), specs, (result,) if isinstance(result, Spec) else result or ()
    )


def primitive(
    name: str, *, writes: tuple[int, ...] = (), view: bool = False
) -> Callable[[Rule], Primitive]:
    """Define a primitive op by its shape rule."""
    return lambda rule: Primitive(name, rule, writes, view)


def composite(
    name: str, rule: Rule, *, bfloat16_operand: int | None = None
) -> Callable[[Callable[..., Any]], Primitive]:
    """Define a composite op by its shape rule and its decomposition."""
    return lambda decomposition: Primitive(
        name, rule, decomposition=decomposition, bfloat16_operand=bfloat16_operand
    )


def optional(
    name: str, *, writes_from: int | None = None, view: bool = False
) -> Callable[[Rule], Primitive]:
    """Define an optional op by its shape rule."""
    return lambda rule: Primitive(name, rule, view=view, is_optional=True, writes_from=writes_from)


def require_float(op: str, *specs: Spec) -> None:
    for spec in specs:
        if spec.dtype != "float32":
            raise shape_error(
                f"{op} takes float32 tensors, but got {spec}.", 'Convert with .astype("float32").'
            )


def normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise shape_error(
            f"axis {axis} does not exist among {ndim} axes.",
            f"Use an axis from {-ndim} to {ndim - 1}." if ndim else "Give the tensor an axis.",
        )
    return int(axis) % ndim


COPY = Primitive("copy", lambda x: x)
