"""How each kind of op is drawn. A rule takes the drawing and an operand, and returns an expression.

It returns None if the operand does not fit.
"""

import math

RULES = {}
MAX_RANK = 6
# oneDNN stores channels in blocks of 8 or 16, and has other kernels for whole blocks.
CHANNELS = (1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 24, 32)

_ACTIVATIONS = (
    *("ops.relu({})", "ops.relu6({} * 4)", "ops.leaky_relu({}, 0.1)", "ops.sigmoid({})"),
    *("ops.tanh({})", "ops.silu({})", "ops.gelu({})", "ops.hardswish({})", "ops.relu6({})"),
    *("ops.hardsigmoid({} * 2)", "ops.hardswish({} * 2)", "ops.softplus({})"),
)
_UNARY = (
    *("-{}", "ops.abs({})", "ops.sin({})", "ops.cos({})", "ops.erf({})", "ops.exp({} * 0.25)"),
    *("ops.sqrt({0} * {0} + 1)", "ops.log({} ** 2 + 0.5)", "(ops.abs({}) + 0.5) ** 1.5"),
    *("ops.clip({}, -0.5, 0.75)", "2 - {}", "{} / 3"),
    # A compiler may turn these into their operand, which is wrong if that is a variable.
    *("{} * 1.0", "{} + 0.0", "ops.detach({})", "ops.copy({})"),
)
# An input may equal a threshold, so that must be the same number in float32 and in float64.
_BINARY = (
    *("{} + {}", "{} + {}", "{} - {}", "{} * {}", "{} * {}", "{0} / ({1} * {1} + 1)"),
    *("ops.maximum({}, {})", "ops.minimum({}, {})", "ops.where({0} > 0.125, {0}, {1})"),
)


def rule(weight, ranks=range(MAX_RANK + 1)):
    def enter(function):
        RULES[function] = weight, ranks
        return function

    return enter


def from_rank(least):
    return range(least, MAX_RANK + 1)


def divisors(number):
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


@rule(8)
def activation(d, x, shape):
    return d.choice(_ACTIVATIONS).format(x)


@rule(3)
def unary(d, x, shape):
    return d.choice(_UNARY).format(x)


@rule(7)
def binary(d, x, shape):
    other = shape
    if d.chance(0.6):
        other = [d.choice((1, size)) if size > 1 else d.choice((1, 1, 3)) for size in shape]
        grows = len(shape) < MAX_RANK and d.chance(0.1)
        other = [2, *other] if grows else other[d.choice((0, d.integer(0, len(other)))) :]
    return d.choice(_BINARY).format(*d.shuffled([x, d.operand(other)]))


@rule(5, from_rank(1))
def linear(d, x, shape):
    outputs = d.choice((1, 2, 5, 16, 32, shape[-1]))
    bias = f", {d.weight((outputs,))}" if d.chance(0.4) else ""
    return f"ops.linear({x}, {d.weight((outputs, shape[-1]))}{bias})"


@rule(3, from_rank(1))
def matmul(d, x, shape):
    batch = [d.choice((1, size)) for size in shape[:-2]][d.integer(0, len(shape)) :]
    size = d.choice((1, 3, 8, shape[-1]))
    if len(shape) > 1 and d.chance(0.3):
        return f"ops.matmul({d.operand((*batch, size, shape[-2]))}, {x})"
    if d.chance(0.3):
        return f"ops.matmul({x}, ops.permute({d.operand((size, shape[-1]))}, (1, 0)))"
    other = (shape[-1],) if d.chance(0.1) else (*batch, shape[-1], size)
    return f"ops.matmul({x}, {d.operand(other)})"


@rule(1, from_rank(2))
def attention(d, x, shape):
    others = f"{d.operand(shape)}, {d.operand(shape)}"
    return f"ops.scaled_dot_product_attention({x}, {others}, is_causal={d.chance(0.5)})"


@rule(16, (4,))
def conv2d(d, x, shape):
    channels = shape[1]
    groups = d.choice((1, 1, channels, d.choice(divisors(channels)[1:-1] or [1])))
    outputs = d.choice((channels, groups * d.choice((1, 2, 3) if groups > 1 else CHANNELS)))
    if d.chance(0.5):
        # As in real networks.
        kernel, stride = (d.choice((1, 3, 3, 5)),) * 2, (d.choice((1, 1, 2)),) * 2
        padding, dilation = (kernel[0] // 2,) * 2, (1, 1)
    else:
        kernel, stride, padding, dilation = d.pair(1, 4), d.pair(1, 3), d.pair(0, 2), d.pair(1, 2)
    if any(dilation[a] * (kernel[a] - 1) >= shape[2 + a] + 2 * padding[a] for a in (0, 1)):
        return None
    weight = d.weight((outputs, channels // groups, *kernel))
    bias = f", {d.weight((outputs,))}" if d.chance(0.4) else ""
    return f"ops.conv2d({x}, {weight}{bias}, {stride=}, {padding=}, {dilation=}, {groups=})"


@rule(1, (4,))
def conv_transpose2d(d, x, shape):
    weight, stride = d.weight((shape[1], d.choice(CHANNELS), *d.pair(1, 3))), d.pair(1, 2)
    return f"ops.conv_transpose2d({x}, {weight}, {stride=})"


@rule(4, (4,))
def pool(d, x, shape):
    kernel = tuple(d.integer(1, min(size, 4)) for size in shape[2:])
    padding = tuple(d.integer(0, size // 2) for size in kernel)
    return f"ops.{d.choice(('max', 'avg'))}_pool2d({x}, {kernel}, {d.pair(1, 3)}, {padding})"


@rule(2, (4,))
def resample(d, x, shape):
    size = d.choice(((1, 1), d.pair(1, 9), (2 * shape[2], 2 * shape[3])))
    if d.chance(0.4):
        return f"ops.adaptive_avg_pool2d({x}, {size})"
    return f"ops.resize({x}, {size}, {d.choice(('nearest', 'bilinear'))!r})"


@rule(6, range(2, 6))
def batch_norm(d, x, shape):
    training = d.may_write and math.prod(shape) > 2 * shape[1] and d.chance(0.7)
    # These are drawn first, so that neither is the running mean.
    affine = f"{d.weight(shape[1:2])}, {d.weight(shape[1:2])}"
    statistics = f"{d.leaf('b', shape[1:2])}, {d.leaf('v', shape[1:2])}"
    return f"ops.batch_norm({x}, {statistics}, {affine}, {training=})"


@rule(3, from_rank(2))
def other_norm(d, x, shape):
    last = shape[-d.integer(1, 2) :]
    if d.chance(0.3):
        affine = f"{d.weight(shape[1:2])}, {d.weight(shape[1:2])}"
        return f"ops.group_norm({x}, {d.choice(divisors(shape[1]))}, {affine})"
    if d.chance(0.3):
        return f"ops.rms_norm({x}, {d.weight(last)}, 1e-3)"
    return f"ops.layer_norm({x}, {d.weight(last)}, {d.weight(last)})"


@rule(2, from_rank(1))
def softmax(d, x, shape):
    axis = d.choice((len(shape) - 1, d.axis(shape)))
    return f"ops.{d.choice(('softmax', 'log_softmax'))}({x}, {axis})"


@rule(1, range(2, 5))
def cross_entropy(d, x, shape):
    labels = d.positions((shape[0], *shape[2:]), shape[1])
    return f"ops.cross_entropy({x}, {labels}, {d.choice((0.0, 0.1))})"


@rule(6, from_rank(2))
def permute(d, x, shape):
    axes = list(range(len(shape)))
    if d.chance(0.5):
        first, second = d.shuffled(axes)[:2]
        axes[first], axes[second] = second, first
    else:
        axes = d.shuffled(axes)
    return f"ops.permute({x}, {tuple(axes)})"


@rule(4)
def reshape(d, x, shape):
    sizes, left = list(shape[:1] if d.chance(0.6) else ()), math.prod(shape)
    left //= math.prod(sizes)
    for _ in range(d.choice((1, 2, 3, 4, 4, 5, 6, 6)) - len(sizes) - 1):
        sizes.append(d.choice(divisors(left)[:8]))
        left //= sizes[-1]
    return f"ops.reshape({x}, {(-1, *[*sizes, left][1:])})"


@rule(5, from_rank(1))
def slice_(d, x, shape):
    def item(size):
        start = d.integer(0, size - 1)
        part = f"{start}:{d.integer(start + 1, size)}"
        return d.choice((part, part, part, f"{part}:{d.integer(2, 3)}", "::-1", str(start)))

    axis = d.axis(shape)
    items = [item(size) if a == axis or d.chance(0.1) else ":" for a, size in enumerate(shape)]
    return f"{x}[{', '.join(items)}]"


@rule(1, from_rank(1))
def take(d, x, shape):
    axis, count = d.axis(shape), d.integer(1, 5)
    if d.chance(0.5):
        return f"ops.take({x}, {d.positions((count,), shape[axis])}, {axis})"
    positions = d.positions((*shape[:axis], count, *shape[axis + 1 :]), shape[axis])
    return f"ops.take_along_axis({x}, {positions}, {axis})"


@rule(3, from_rank(1))
def join(d, x, shape):
    axis = d.axis(shape)
    if len(shape) < MAX_RANK and d.chance(0.2):
        return f"ops.stack([{x}, {d.operand(shape)}], {axis})"
    sizes = [d.choice((shape[axis], 1, 3)) for _ in range(d.integer(1, 2))]
    others = [d.operand((*shape[:axis], size, *shape[axis + 1 :])) for size in sizes]
    return f"ops.concat([{', '.join(d.shuffled([x, *others]))}], {axis})"


@rule(1)
def grow(d, x, shape):
    if shape and d.chance(0.5):
        return f"ops.pad({x}, {[d.pair(0, 2) for _ in shape[-2:]]}, {d.choice((0.0, 0.5))})"
    grown = [2] * (len(shape) < MAX_RANK) + [size if size > 1 else 3 for size in shape]
    return f"ops.broadcast_to({x}, {tuple(grown)})"


@rule(3, from_rank(1))
def reduce(d, x, shape):
    axes = tuple(sorted(d.shuffled(range(len(shape)))[: d.choice((1, 1, 2, 2, 3, MAX_RANK))]))
    name = d.choice(("sum", "mean", "mean", "max", "min", "var"))
    return f"ops.{name}({x}, {axes}, keepdims={d.chance(0.5)})"


@rule(2, from_rank(1))
def along_axis(d, x, shape):
    axis = d.axis(shape)
    if d.chance(0.4):
        return f"ops.cumsum({x}, {axis})"
    if d.chance(0.5):
        return f"ops.sort({x}, {axis}, {d.chance(0.5)})[0]"
    sizes = (*shape[:axis], d.integer(1, 5), *shape[axis + 1 :])
    return f"ops.scatter_add({x}, {axis}, {d.positions(sizes, shape[axis])}, {d.operand(sizes)})"


@rule(2, (3,))
def recurrence(d, x, shape):
    (name, gates, states), hidden = d.choice((("lstm", 4, 2), ("gru", 3, 1))), d.choice((1, 3, 8))
    starts = [d.operand((shape[0], hidden)) for _ in range(states)]
    sizes = [shape[2:], (hidden,), *[()] * d.choice((0, 2))]
    weights = [d.weight((gates * hidden, *size)) for size in sizes]
    return f"ops.{name}({', '.join([x, *starts, *weights])})[{d.integer(0, states)}]"


# A library's kernel may leave its own layout, which a view then misreads. So views often follow.
KERNELS = activation, linear, matmul, conv2d, batch_norm
VIEWS = permute, permute, slice_, reshape
