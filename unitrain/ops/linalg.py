"""Matrix multiplication."""

from unitrain.ops.elementwise import broadcast_shapes
from unitrain.ops.interpreter import shape_error
from unitrain.ops.primitive import composite, optional, primitive, require_float
from unitrain.ops.shapes import broadcast_to, squeeze, unsqueeze
from unitrain.ops.spec import Spec
from unitrain.ops.tensors import Tensor


@primitive("matmul")
def _matmul(a: Spec, b: Spec) -> Spec:
    """The leading axes are equal. Both frameworks get some gradients wrong when they broadcast."""
    require_float("matmul", a, b)
    return Spec((*a.shape[:-1], b.shape[-1]), a.dtype)


@optional("transposed_matmul")
def transposed_matmul(a: Spec, b: Spec, *, left: bool, right: bool) -> Spec:
    """`matmul`, with the last two axes of the `left` factor or of the `right` one swapped."""
    return Spec((*a.shape[:-2], a.shape[-1 if left else -2], b.shape[-2 if right else -1]), a.dtype)


@primitive("linear")
def _linear(x: Spec, weight: Spec, *bias: Spec) -> Spec:
    """`x` has exactly two axes."""
    require_float("linear", x, weight, *bias)
    check_bias("linear", weight, *bias)
    return Spec((x.shape[0], weight.shape[0]), x.dtype)


def _product(x: Spec, weight: Spec, *, transposed: bool) -> Spec:
    require_float("linear" if transposed else "matmul", x)
    return Spec((x.shape[0], weight.shape[0 if transposed else 1]), x.dtype)


@composite("bfloat16_matmul", _product, bfloat16_operand=1)
def _bfloat16_matmul(x: Tensor, weight: Tensor, *, transposed: bool) -> Tensor:
    """A backend casts the weight again in the backward pass, and so does not keep the copy."""
    return _linear(x, weight) if transposed else _matmul(x, weight)


def check_bias(op: str, weight: Spec, *bias: Spec) -> None:
    if bias and bias[0].shape != weight.shape[:1]:
        raise shape_error(
            f"{op} got a bias of shape {bias[0].shape} for a weight of shape {weight.shape}.",
            f"The bias must have shape {weight.shape[:1]}.",
        )


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply as NumPy does: leading axes broadcast, and a vector is a row or a column."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise shape_error(
            f"matmul cannot multiply shapes {a.shape} and {b.shape}.",
            "The left operand must have as many columns as the right one has rows.",
        )
    if b.ndim == 1:
        return squeeze(matmul(a, unsqueeze(b, -1)), -1)
    if a.ndim == 1:
        return squeeze(matmul(unsqueeze(a, 0), b), -2)
    if b.ndim == 2:
        rows, is_narrow = a.reshape(-1, a.shape[-1]), b.spec.dtype == "bfloat16"
        rows = _bfloat16_matmul(rows, b, transposed=False) if is_narrow else _matmul(rows, b)
        return rows.reshape(*a.shape[:-1], b.shape[1])
    batch = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    return _matmul(*(broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `x @ weight.T + bias` over the last axis, with a weight of shape (out, in)."""
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise shape_error(
            f"linear got an input of shape {x.shape} and a weight of shape {weight.shape}.",
            "The input's last size must equal the weight's second, which is in_features.",
        )
    rows, biases = x.reshape(-1, x.shape[-1]), [] if bias is None else [bias]
    if weight.spec.dtype == "bfloat16":
        check_bias("linear", weight.spec, *(each.spec for each in biases))
        rows = sum(biases, _bfloat16_matmul(rows, weight, transposed=True))
    else:
        rows = _linear(rows, weight, *biases)
    return rows.reshape(*x.shape[:-1], weight.shape[0])
