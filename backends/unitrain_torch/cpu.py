"""Lowerings for the CPU, where reading a scalar costs no wait: each update is one fused kernel."""

import math

import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from unitrain.ops.interpreter import Call, Handle
from unitrain_torch import fused
from unitrain_torch import lowering as plain

lowering = fused.on_any_device(torch.device("cpu"))


@lowering
def momentum_update(
    call: Call,
    parameter: Handle,
    velocity: Handle,
    gradient: Handle,
    lr: Handle,
    *,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> None:
    if not momentum:
        # The kernel would leave the velocity as it is.
        plain.momentum_update(call, parameter, velocity, gradient, lr, **call.attrs)
        return
    # The kernel reads all three in memory order.
    tensors = [parameter], [gradient.contiguous()], [velocity]
    sgd(*tensors, fused=True, lr=float(lr), dampening=0.0, maximize=False, **call.attrs)


@lowering
def adam_update(
    call: Call,
    parameter: Handle,
    mean: Handle,
    square: Handle,
    gradient: Handle,
    lr: Handle,
    *powers: Handle,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    # After infinitely many steps the kernel corrects no bias. Our correction, which comes from the
    # powers, goes into its settings.
    root = math.sqrt(1 - float(powers[1]))
    factor = root / (1 - float(powers[0]))
    steps = lr.new_full((), math.inf)
    beta1, beta2 = plain.in_float32(beta1, beta2)
    adam(
        *([parameter], [gradient.contiguous()], [mean], [square], [], [steps]),
        fused=True,
        decoupled_weight_decay=True,
        amsgrad=False,
        maximize=False,
        beta1=beta1,
        beta2=beta2,
        lr=float(lr) * factor,
        eps=eps * root,
        weight_decay=weight_decay / factor,
    )
