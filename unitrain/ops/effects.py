"""Ops that change variables or talk to other processes. They happen in program order."""

from collections.abc import Callable

from unitrain.ops.creation import tensor
from unitrain.ops.interpreter import current, model_error, shape_error
from unitrain.ops.primitive import optional, primitive, require_float
from unitrain.ops.shapes import broadcast_to
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.variables import Variable


@primitive("assign", writes=(0,))
def _assign(variable: Spec, value: Spec) -> None:
    if variable != value:
        raise shape_error(
            f"a variable of {variable} cannot be assigned {value}.",
            "Give a value of the variable's shape and element type.",
        )


@primitive("momentum_update", writes=(0, 1))
def momentum_update(
    parameter: Spec,
    velocity: Spec,
    gradient: Spec,
    lr: Spec,
    *,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> None:
    """g += weight_decay * p;  v = momentum * v + g;  p -= lr * v.

    Nesterov's form steps by `g + momentum * v` instead of `v`.
    """


@primitive("adam_update", writes=(0, 1, 2))
def adam_update(
    parameter: Spec,
    mean: Spec,
    square: Spec,
    gradient: Spec,
    lr: Spec,
    beta1_power: Spec,
    beta2_power: Spec,
    *,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    """p *= 1 - lr * weight_decay;  m and v move towards g and g * g;  then

    p -= lr * (m / (1 - beta1_power)) / (sqrt(v / (1 - beta2_power)) + eps).
    """


@optional("momentum_update_many", writes_from=3)
def momentum_update_many(
    gradient: Spec, lr: Spec, apply: Spec, *state: Spec, momentum: float, nesterov: bool
) -> None:
    """`momentum_update` for all parameters, which `state` lists before their velocities.

    The gradient is joined. Unless `apply` holds, it and `lr` are zero, and nothing may change.
    """


@optional("adam_update_many", writes_from=5)
def adam_update_many(
    gradient: Spec,
    lr: Spec,
    apply: Spec,
    beta1_powers: Spec,
    beta2_powers: Spec,
    *state: Spec,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    """Likewise for `adam_update`. `state` has the parameters, the means and the squares."""


@optional("clear_overflow")
def clear_overflow(*xs: Spec) -> tuple[Spec, ...]:
    """Reset the status flag of a device that saturates. What uses the results comes after that."""
    return xs


@optional("read_overflow")
def read_overflow(*after: Spec) -> Spec:
    """Once the operands are computed, return 1 if the status flag is set, and 0 if not."""
    return Spec((), "float32")


@optional("after")
def _after(x: Spec, anchor: Spec) -> Spec:
    """Return `x`, but to the compiler as another value, which waits for `anchor`."""
    return x


@primitive("all_reduce")
def _all_reduce(x: Spec) -> Spec:
    require_float("all_reduce", x)
    return x


def assign(variable: Variable, value: Operand) -> None:
    """Replace a variable's value on the device. A scalar fills it.

    Any other value must have the variable's shape and element type.
    """
    if not isinstance(value, Tensor):
        value = tensor(value, variable.dtype)
    _assign.run(variable, value if value.shape else broadcast_to(value, variable.shape))


def after(x: Tensor, anchor: Tensor | None) -> Tensor:
    """Keep a compiler from starting on what uses `x` early, and so from holding much at once."""
    return _after(x, anchor) if anchor is not None and _after.is_available(x, anchor) else x


def all_reduce(x: Tensor) -> Tensor:
    """Sum over all processes. The gradient is summed too, as that of the sum of their losses.

    In a process that has joined no group, it returns `x`.
    """
    return _all_reduce(x)


def when(condition: Tensor, action: Callable[[], object]) -> None:
    """Make the changes of `action` only if `condition` holds, which the device decides.

    `action` works by assigning variables; the tensors that it computes stay inside it.
    """
    interpreter = current()
    if condition.spec != ((), "bool"):
        raise shape_error(
            f"the condition is {condition.spec}, not one boolean.",
            "Reduce it with .any() or .all().",
        )
    if interpreter.differentiating:
        raise model_error("ops.when is called inside value_and_grad.", "Use ops.where there.")
    interpreter.when(condition, action)
