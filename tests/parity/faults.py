"""Backends that are the real ones, but for one wrong entry in a table of lowerings.

conftest.py registers each under the entry-point group, as a third party would.
"""

import dataclasses

import unitrain_mindspore
import unitrain_paddle


def on_paddle(op):
    """The decorated function takes the right lowering, and then what a lowering takes."""

    def register(wrong):
        def open_backend(device):
            backend = unitrain_paddle.provider.open(device)
            from unitrain_paddle.tuned import graph

            right = graph.table[op]
            graph.table[op] = lambda *operands, **attrs: wrong(right, *operands, **attrs)
            return backend

        return dataclasses.replace(unitrain_paddle.provider, open=open_backend, priority=-1)

    return register


@on_paddle("batch_norm_train")
def biased_variance(right, call, x, weight, bias, mean, variance, *, eps, momentum):
    import paddle

    before = paddle.assign(variance)
    y = right(call, x, weight, bias, mean, variance, eps=eps, momentum=momentum)
    count = call.inputs[0].shape[0] * call.inputs[0].shape[2] * call.inputs[0].shape[3]
    kept = before * (1 - momentum)
    paddle.assign(kept + (variance - kept) * ((count - 1) / count), variance)
    return y


@on_paddle("batch_norm_train")
def reversed_momentum(right, *operands, eps, momentum):
    return right(*operands, eps=eps, momentum=1 - momentum)


@on_paddle("gelu")
def tanh_gelu(right, call, x):
    import paddle

    return paddle.nn.functional.gelu(x, approximate=True)


@on_paddle("layer_norm")
def wrong_epsilon(right, *operands, eps):
    """MindSpore's default, in place of 1e-5."""
    return right(*operands, eps=1e-7)


@on_paddle("batch_norm")
def wrong_epsilon_in_evaluation(right, *operands, eps):
    return right(*operands, eps=1e-4)


@on_paddle("max_pool2d")
def zero_padded_max_pool(right, call, x, *, kernel, stride, padding):
    import paddle

    for axis, width in zip((2, 3), padding, strict=True):
        border = paddle.zeros([*x.shape[:axis], width, *x.shape[axis + 1 :]])
        x = paddle.assign(paddle.concat([border, x, border], axis))
    return right(call, x, kernel=kernel, stride=stride, padding=(0, 0))


@on_paddle("avg_pool2d")
def padding_left_out_of_the_mean(right, call, x, *, kernel, stride, padding):
    import paddle

    return paddle.nn.functional.avg_pool2d(x, kernel, stride, list(padding), exclusive=True)


@on_paddle("hardsigmoid")
def wrong_slope(right, call, x):
    import paddle

    return paddle.nn.functional.hardsigmoid(x, slope=0.2)


@on_paddle("silu")
def wrong_gradient(right, call, x):
    """The value is right, but the gradient takes the gate for a constant."""
    import paddle

    gate = paddle.assign(paddle.nn.functional.sigmoid(x))
    gate.stop_gradient = True
    return x * gate


@on_paddle("subtract")
def onednn_subtraction(right, call, a, b):
    """As oneDNN's kernel does, it gives the gradient of b the wrong sign."""
    import paddle

    constant = paddle.assign(b)
    constant.stop_gradient = True
    return a - constant + (b - constant)


@on_paddle("softmax")
def makes_nans(right, call, x, *, axis):
    import paddle

    return paddle.sqrt(right(call, x, axis=axis) - 0.1)


@on_paddle("momentum_update")
def ignored_nesterov(right, *operands, nesterov, **attrs):
    return right(*operands, nesterov=False, **attrs)


@on_paddle("momentum_update")
def dropped_weight_decay(right, *operands, weight_decay, **attrs):
    return right(*operands, weight_decay=0.0, **attrs)


@on_paddle("adam_update")
def no_bias_correction(right, call, *operands, **attrs):
    *tensors, beta1_power, beta2_power = operands
    return right(call, *tensors, beta1_power * 0.0, beta2_power * 0.0, **attrs)


@on_paddle("relu")
def wrong_only_after_a_norm(right, call, x):
    """As a faulty fusion would be: alone, the node is right."""
    fused = x.get_defining_op().name().startswith("pd_op.batch_norm")
    return right(call, x - 0.05 if fused else x)


@on_paddle("conv2d")
def crashes(right, *operands, **attrs):
    raise RuntimeError("the kernel is missing")


def _with_the_vendors_momentum(device):
    """On CPU, MindSpore's own kernel ignores use_nesterov."""
    backend = unitrain_mindspore.provider.open(device)
    from unitrain_mindspore import lowering, tuned

    tuned.graph.table["momentum_update"] = lowering.lowering.table["momentum_update"]
    return backend


vendors_momentum = dataclasses.replace(
    unitrain_mindspore.provider, open=_with_the_vendors_momentum, priority=-1
)
