"""Matmuls, attention, recurrent layers and cross entropy, which reach a backend whole."""

from collections.abc import Sequence
from typing import Any, cast

from unitrain import ops
from unitrain.interop.imported.converters.registry import aten, torch_op
from unitrain.nn.layers import Adaptable
from unitrain.ops.interpreter import current
from unitrain.ops.losses import Reduction
from unitrain.ops.tensors import Tensor

_REDUCTIONS: tuple[Reduction, ...] = ("none", "mean", "sum")

aten("mm.default", "bmm.default", "matmul", "mv", "dot")(ops.matmul)
aten("scaled_dot_product_attention")(ops.scaled_dot_product_attention)


@aten("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _with_adapter(x, weight, ops.linear(x, weight, bias))


def _with_adapter(x: Tensor, weight: Tensor, y: Tensor) -> Tensor:
    """`y` is the matmul of `x` and `weight`, which may be that of the running layer."""
    layer = next(reversed(current().modules), None)
    is_own = isinstance(layer, Adaptable) and layer.has_lora and layer.weight is weight
    return cast(Adaptable, layer).with_adapter(x, y) if is_own else y


@aten("addmm.default", "baddbmm.default")
def addmm(x: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    product = _with_adapter(a, b, a @ b)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (x if beta == 1 else x * beta)


@aten("cross_entropy_loss")
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    smoothing: float,
) -> Tensor:
    if logits.ndim == 1:
        arguments = weight, reduction, ignore_index, smoothing
        return cross_entropy(logits[None], target[None], *arguments).reshape(())
    ignored = None if target.dtype == "float32" else ignore_index
    return ops.cross_entropy(
        logits, target, smoothing, _REDUCTIONS[reduction], weight=weight, ignore_index=ignored
    )


@torch_op("unitrain.recurrent")
def recurrent(
    x: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    layers: int,
    dropout: float,
) -> list[Tensor]:
    """An `nn.LSTM` or an `nn.GRU`, batch first. Only the first has a second tensor of state."""
    run: Any = ops.lstm if len(state) == 2 else ops.gru
    cells = state[0].shape[0]
    each, directions = len(weights) // cells, cells // layers
    finals = []
    for layer in range(layers):
        x, outputs = ops.dropout(x, dropout) if layer else x, []
        for direction in range(directions):
            cell = layer * directions + direction
            own = [*weights[cell * each : (cell + 1) * each], None, None][:4]
            first = (part[cell] for part in state)
            y, *final = run(x, *first, *own, lengths=lengths, reverse=direction == 1)
            outputs.append(y)
            finals.append(final)
        x = ops.concat(outputs, -1)
    return [x, *(ops.stack(parts) for parts in zip(*finals, strict=True))]
