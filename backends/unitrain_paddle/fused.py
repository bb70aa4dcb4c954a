"""Paddle's fused and multi-tensor kernels, each with the calls that a chip has it for."""

import functools
import math
from collections.abc import Sequence

import paddle
import paddle.nn.functional as F  # noqa: N812

from unitrain.backend import Lowerings
from unitrain.backend.lowering import always
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.spec import Shape
from unitrain_paddle import lowering as plain
from unitrain_paddle import recurrent
from unitrain_paddle.chip import Chip

kernels = Lowerings("Paddle")
# Float32 holds the exponential of minus this, so that a softmax's logarithm is still exact.
_LARGEST_GAP = 60.0


def for_card(chip: Chip) -> Lowerings:
    lowerings = Lowerings("Paddle", plain.lowering)
    lowerings.table |= kernels.table
    if chip.kind not in ("gpu", "xpu"):
        # Each plug-in decides for itself what its batch norm saves for the backward pass.
        lowerings.table["batch_norm_train"] = plain.batch_norm_train_spelt_out
        return lowerings

    def has_norm(call: Call) -> bool:
        return chip.has(call.inputs[0].dtype, "batch_norm", "batch_norm_grad")

    limits = lowerings.limits
    limits |= dict.fromkeys(("flat_join", "flat_split"), always)
    limits |= dict.fromkeys(("batch_norm", "batch_norm_train"), has_norm)
    limits["flash_attention"] = functools.partial(_suits_flash, chip)
    if plain.HAS_KNOWN_KERNELS:
        limits["batch_norm_moments"] = has_norm
        if chip.has("float32", "momentum", "merged_momentum"):
            limits["momentum_update_many"] = always
        if chip.has("float32", "adamw"):
            limits["adam_update_many"] = lambda call: call.attrs["beta1"] * call.attrs["beta2"] > 0
    # The lists have had the kernel under both names.
    names = "cross_entropy_with_softmax", "softmax_with_cross_entropy"
    if any(chip.has("float32", name, f"{name}_grad") for name in names):
        limits["softmax_cross_entropy"] = always
    if chip.kind == "xpu":
        lowerings.table["softmax_cross_entropy"] = _cross_entropy_in_range
        # Kunlun's kernel computes only LSTMs. The P800's list has its backward pass alone, which
        # would read what the CPU's forward pass has saved.
        lowerings.table["gru"] = recurrent.gru_by_steps
        if not chip.has("float32", "rnn", "rnn_grad"):
            lowerings.table["lstm"] = recurrent.lstm_by_steps
    has_function = hasattr(paddle.incubate.nn.functional, "fused_rms_norm_ext")
    if has_function and chip.has("float32", "fused_rms_norm_ext", "fused_rms_norm_ext_grad"):
        limits["rms_norm"] = always
    return lowerings


def _reshaped(x: Handle, shape: Shape) -> Handle:
    """In a static program, the usual reshape launches a copy."""
    if tuple(x.shape) == shape:
        return x
    if paddle.in_dynamic_mode() or not plain.HAS_KNOWN_KERNELS:
        return x.reshape(shape)
    alias = plain.kernels.share_data(x)
    return plain.kernels.reshape_(alias, shape)


@kernels
def flat_join(call: Call, *xs: Handle) -> Handle:
    return _joined(xs)


@kernels
def flat_split(call: Call, flat: Handle, *, shapes: tuple[Shape, ...]) -> list[Handle]:
    return _pieces(flat, shapes)


def _joined(xs: Sequence[Handle]) -> Handle:
    return paddle.concat([_reshaped(x, (math.prod(x.shape),)) for x in xs]) if xs[1:] else xs[0]


def _pieces(flat: Handle, shapes: Sequence[Shape]) -> list[Handle]:
    if len(shapes) == 1:
        return [flat]
    pieces = paddle.split(flat, list(map(math.prod, shapes)))
    return list(map(_reshaped, pieces, shapes))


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
    # The kernel's momentum is fixed when the program is built, and a skipped step needs another.
    # So the velocity is computed here. At momentum 0, the kernel stores it and steps along it.
    count = len(state) // 2
    parameters, velocities = list(state[:count]), list(state[count:])
    shapes = [spec.shape for spec in call.inputs[-count:]]
    share = paddle.where(apply, paddle.full([], momentum), paddle.ones([]))
    velocity = _joined(velocities) * share + gradient
    steps = [(velocity, lr)]
    if nesterov:
        steps = [(gradient + velocity * momentum, lr), (velocity, paddle.zeros([]))]
    for direction, rate in steps:
        _store_and_step(parameters, velocities, _pieces(direction, shapes), rate)


def _store_and_step(
    parameters: list[Handle], velocities: list[Handle], directions: list[Handle], lr: Handle
) -> None:
    if not paddle.in_dynamic_mode():
        # merged_momentum wants its outputs to be the very tensors that are its inputs. A static
        # program gives it other tensors on the same memory, so there it raises.
        for parameter, velocity, direction in zip(parameters, velocities, directions, strict=True):
            tensors = parameter, direction, velocity, lr, None
            plain.kernels.momentum_(*tensors, 0.0, False, "", 0.0, False, 1.0)
        return
    # Kunlun's kernel reads the lists of decays unchecked. A GPU's is one launch only without them.
    count = len(parameters) if paddle.is_compiled_with_xpu() else 0
    lists = parameters, directions, velocities, [lr], None
    plain.kernels.merged_momentum_(*lists, 0.0, False, [""] * count, [0.0] * count, False, 1.0)


@kernels
def adam_update_many(
    call: Call,
    gradient: Handle,
    lr: Handle,
    apply: Handle,
    beta1_powers: Handle,
    beta2_powers: Handle,
    *state: Handle,
    **settings: float,
) -> None:
    # fused_adam has one bias correction for all parameters, and ours count their own steps.
    count = len(state) // 3
    gradients = _pieces(gradient, [spec.shape for spec in call.inputs[-count:]])
    powers = (_pieces(x, [(1,)] * count) for x in (beta1_powers, beta2_powers))
    # The kernel reads its skip_update flag on the host. So in a skipped step the moments decay,
    # and are scaled back, which is exact but for rounding.
    factors = [
        paddle.where(apply, paddle.ones([]), paddle.full([], 1 / settings[beta]))
        for beta in ("beta1", "beta2")
    ]
    for n, (piece, *own_powers) in enumerate(zip(gradients, *powers, strict=True)):
        parameter, *moments = state[n::count]
        plain.adam_update(call, parameter, *moments, piece, lr, *own_powers, **settings)
        for moment, factor in zip(moments, factors, strict=True):
            plain.kernels.multiply_(moment, factor)


@kernels
def batch_norm_moments(
    call: Call, x: Handle, weight: Handle, bias: Handle, *, eps: float
) -> Sequence[Handle]:
    return plain.batch_norm_with_moments(x, weight, bias, eps)


def _suits_flash(chip: Chip, call: Call) -> bool:
    (*_, width), dtype = call.inputs[0]
    if dtype == "float32" or not chip.has(dtype, "flash_attn", "flash_attn_grad"):
        return False
    is_masked = len(call.inputs) > 3
    if chip.kind == "xpu":
        return not is_masked and width in (64, 128)
    fits = width in (32, 64, 128) if is_masked else width % 8 == 0 and width <= 256
    return fits and chip.capability >= (8, 0)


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
    (*_, width), dtype = call.inputs[0]
    # The kernel's scale is fixed.
    if not math.isclose(factor := scale * math.sqrt(width), 1):
        query = query * factor
    mask = None
    if allowed is not None:
        mask = paddle.where(allowed, paddle.zeros([]), paddle.full([], -math.inf)).astype(dtype)
        mask.stop_gradient = True
    by_position = (x.transpose([0, 2, 1, 3]) for x in (query, key, value))
    mixed = F.scaled_dot_product_attention(*by_position, attn_mask=mask, is_causal=causal)
    return mixed.transpose([0, 2, 1, 3])


@kernels
def rms_norm(call: Call, x: Handle, weight: Handle, *, eps: float) -> Handle:
    size = math.prod(weight.shape)
    rows, scale = x.reshape([-1, size]), weight.flatten()
    return paddle.incubate.nn.functional.fused_rms_norm_ext(rows, scale, eps)[0].reshape(x.shape)


@kernels
def softmax_cross_entropy(call: Call, logits: Handle, labels: Handle) -> Handle:
    return F.cross_entropy(logits, labels, reduction="none").reshape(labels.shape)


def _cross_entropy_in_range(call: Call, logits: Handle, labels: Handle) -> Handle:
    """This kernel takes the logarithm of a softmax, which is 0 for a confident mistake.

    So the label's logit is lifted to within reach of the largest, and the lift is added back.
    """
    values = plain.detach(call, logits)
    gap = paddle.max(values, 1, keepdim=True) - paddle.take_along_axis(
        values, labels.unsqueeze(1), 1, broadcast=False
    )
    lift = F.relu(gap - _LARGEST_GAP)
    lifted = logits + F.one_hot(labels, logits.shape[1]) * lift
    return softmax_cross_entropy(call, lifted, labels) + lift.squeeze(1)
