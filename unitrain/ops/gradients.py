"""Taking gradients, stopping them, and recomputing for them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from unitrain.ops.interpreter import Handle, current, model_error, shape_error
from unitrain.ops.primitive import Primitive, require_float
from unitrain.ops.tensors import Tensor

Result = TypeVar("Result", bound=Tensor | tuple[Any, ...])
T = TypeVar("T")

_DETACH = Primitive("detach", lambda x: x, view=True)


def detach(x: Tensor) -> Tensor:
    """Return the value of `x`, through which no gradient flows."""
    return _DETACH(x)


def recompute(function: Callable[..., T], /, *inputs: Any, **named_inputs: Any) -> T:
    """Return `function(*inputs)`, and compute it again in the backward pass, to save memory.

    Only what it reads is kept until then. Its Python code runs once, its random numbers are the
    same both times, and it changes buffers once.
    """
    interpreter = current()
    if interpreter.recomputing or not interpreter.differentiating:
        return function(*inputs, **named_inputs)
    interpreter.recomputing = True
    try:
        return interpreter.recompute(lambda: function(*inputs, **named_inputs))
    finally:
        interpreter.recomputing = False


def value_and_grad(
    function: Callable[[], Result], inputs: Mapping[str, Tensor]
) -> tuple[Result, dict[str, Tensor]]:
    """Call `function`, and return its result and the loss's gradient for each of `inputs`.

    `function` returns the scalar loss, or a tuple that starts with it. Only what is computed
    inside it is differentiated: tensors made before the call are constants.
    """
    interpreter = current()
    if interpreter.differentiating:
        raise model_error("value_and_grad is called inside itself.", "Take one gradient at a time.")
    if not inputs:
        raise model_error(
            "there is nothing to differentiate.", "Pass at least one trainable tensor."
        )
    if narrow := [name for name, x in inputs.items() if x.spec.dtype == "bfloat16"]:
        raise model_error(
            f"{narrow[0]} is to be trained, but it is bfloat16, the type of frozen weights.",
            'Call its convert("float32") when you unfreeze it, or leave model.dtype out.',
        )
    require_float("value_and_grad", *(x.spec for x in inputs.values()))
    distinct = {id(x): x for x in inputs.values()}
    results: list[Result] = []

    def loss_of(placeholders: Sequence[Handle]) -> Handle:
        interpreter.watched = dict(zip(distinct, placeholders, strict=True))
        results.append(function())
        loss = results[0][0] if isinstance(results[0], tuple) else results[0]
        if not isinstance(loss, Tensor) or loss.spec != ((), "float32"):
            found = loss.spec if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise shape_error(
                f"the loss is {found}, not a float32 scalar.", "Reduce it with .mean() or .sum()."
            )
        return loss.handle(interpreter)

    handles = [x.handle(interpreter) for x in distinct.values()]
    interpreter.differentiating = True
    try:
        gradients = dict(zip(distinct, interpreter.differentiate(loss_of, handles), strict=True))
    finally:
        interpreter.differentiating, interpreter.watched = False, {}
    return results[0], {
        name: Tensor(x.spec, gradients[id(x)], interpreter) for name, x in inputs.items()
    }
