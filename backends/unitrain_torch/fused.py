"""PyTorch's fused and multi-tensor kernels, each with the calls that a chip has it for."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F  # noqa: N812

from unitrain.backend import Lowerings
from unitrain.backend.lowering import always
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Shape
from unitrain_torch import lowering as plain
from unitrain_torch.chip import Chip

kernels = Lowerings("torch")


def on_any_device(device: Any) -> Lowerings:
    lowerings = Lowerings("torch", plain.lowering)
    lowerings.table["random_uniform"] = functools.partial(plain.random_uniform, device)
    lowerings.adopt(
        kernels,
        flat_join=always,
        flat_split=always,
        softmax_cross_entropy=always,
        # The kernels scale the scores after masking them with minus infinity.
        flash_attention=lambda call: call.attrs["scale"] > 0,
    )
    # They take an input in half precision with weights in float32.
    lowerings.limits |= dict.fromkeys(("batch_norm", "batch_norm_train"), always)
    return lowerings


def for_card(chip: Chip, device: Any) -> Lowerings:
    lowerings = on_any_device(device)
    lowerings.adopt(kernels, momentum_update_many=always, adam_update_many=always)
    if chip.kind == "gpu":
        lowerings.adopt(kernels, rms_norm=always)
    elif chip.has_bfloat16:
        lowerings.table["rms_norm"], lowerings.limits["rms_norm"] = _npu_rms_norm, always
    if chip.saturates:
        lowerings.adopt(kernels, clear_overflow=always, read_overflow=always)
    return lowerings


@kernels
def flat_join(call: Call, *xs: Handle) -> Handle:
    return _joined(xs)


@kernels
def flat_split(call: Call, flat: Handle, *, shapes: tuple[Shape, ...]) -> list[Handle]:
    return _pieces(flat, shapes)


def _joined(xs: Sequence[Handle]) -> Handle:
    return torch.cat([x.reshape(-1) for x in xs])


def _pieces(flat: Handle, shapes: Sequence[Shape]) -> list[Handle]:
    pieces = flat.reshape(-1).split(list(map(math.prod, shapes)))
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _decay(moments: Sequence[Handle], factor: float, apply: Handle) -> None:
    """A skipped step has a gradient of zero, so a factor of 1 leaves the moments as they are."""
    torch._foreach_mul_(moments, torch.where(apply, factor, 1.0))


@kernels
def momentum_update_many(
    call: Call,
    gradient: Handle,
    lr: Handle,
    apply: Handle,
    *state: Handle,
    momentum: float,
    nesterov: bool,
) -> None:
    count = len(state) // 2
    parameters, velocities = state[:count], state[count:]
    gradients = _pieces(gradient, [x.shape for x in parameters])
    _decay(velocities, momentum, apply)
    torch._foreach_add_(velocities, gradients)
    steps = torch._foreach_add(gradients, velocities, alpha=momentum) if nesterov else velocities
    torch._foreach_sub_(parameters, torch._foreach_mul(steps, lr))


@kernels
def adam_update_many(
    call: Call,
    gradient: Handle,
    lr: Handle,
    apply: Handle,
    beta1_powers: Handle,
    beta2_powers: Handle,
    *state: Handle,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    # PyTorch's fused Adam counts steps. Ours keeps the betas' powers, since a beta may be changed.
    count = len(state) // 3
    parameters, means, squares = state[:count], state[count:-count], state[-count:]
    shapes = tuple(spec.shape for spec in call.inputs[-count:])
    gradients = _pieces(gradient, shapes)
    beta1, beta2 = plain.in_float32(beta1, beta2)
    _decay(means, beta1, apply)
    torch._foreach_add_(means, gradients, alpha=1 - beta1)
    _decay(squares, beta2, apply)
    torch._foreach_addcmul_(squares, gradients, gradients, value=1 - beta2)
    factors = torch.stack([lr / (1 - beta1_powers), 1 - beta2_powers]).reshape(2, count)
    sizes = _sizes(shapes, gradient.device)
    rates, corrections = factors.repeat_interleave(sizes, dim=1, output_size=gradient.numel())
    roots = _joined(squares).div_(corrections).sqrt_().add_(eps)
    if weight_decay:
        torch._foreach_mul_(parameters, 1 - lr * weight_decay)
    torch._foreach_sub_(parameters, _pieces(_joined(means).div_(roots).mul_(rates), shapes))


@functools.cache
def _sizes(shapes: tuple[Shape, ...], device: Any) -> Handle:
    """Cached, since a copy from the host would wait for the card."""
    return torch.tensor(list(map(math.prod, shapes)), device=device)


@kernels
def flash_attention(
    call: Call,
    query: Handle,
    key: Handle,
    value: Handle,
    allowed: Handle = None,
    *,
    scale: float,
    causal: bool,
) -> Handle:
    groups = query.shape[1] // key.shape[1]
    # On a GPU, the kernel for masks and for float32 wants as many heads of keys as of queries.
    is_flash = query.is_cuda and allowed is None and query.dtype != torch.float32
    if groups > 1 and not (query.is_cpu or is_flash):
        key, value, groups = *(x.repeat_interleave(groups, 1) for x in (key, value)), 1
    return F.scaled_dot_product_attention(
        query, key, value, allowed, is_causal=causal, scale=scale, enable_gqa=groups > 1
    )


@kernels
def softmax_cross_entropy(call: Call, logits: Handle, labels: Handle) -> Handle:
    return F.cross_entropy(logits, labels, reduction="none")


@kernels
def rms_norm(call: Call, x: Handle, weight: Handle, *, eps: float) -> Handle:
    return F.rms_norm(x, weight.shape, weight, eps)


def _npu_rms_norm(call: Call, x: Handle, weight: Handle, *, eps: float) -> Handle:
    import torch_npu

    return torch_npu.npu_rms_norm(x, weight, epsilon=eps)[0]


@kernels
def clear_overflow(call: Call, *xs: Handle) -> Any:
    torch.npu.clear_npu_overflow_flag()
    return xs if len(xs) > 1 else xs[0]


@kernels
def read_overflow(call: Call, *after: Handle) -> Handle:
    return after[0].new_full((), torch.npu.get_npu_overflow_flag(), dtype=torch.float32)
