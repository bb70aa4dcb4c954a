"""LSTM, GRU and CTC. Each device has other kernels for the first two, as in MindSpore's layers."""

import mindspore as ms
from mindspore import get_current_device, ops

from unitrain.backend import Lowerings
from unitrain.ops.interpreter import Handle
from unitrain_mindspore import gru_loop
from unitrain_mindspore.builder import Builder, cached

lowering = Lowerings("MindSpore")


def _flat(*weights: Handle) -> Handle:
    return ops.concat([weight.reshape(-1, 1, 1) for weight in weights])


def _one_layer(b: Builder, state: Handle) -> Handle:
    return b(cached(ops.ExpandDims), state, 0)


def _kernel(b: Builder, kind: type) -> Handle:
    """One layer with biases, in one direction, without dropout."""
    x, h = b.call.inputs[:2]
    return cached(kind, x.shape[2], h.shape[1], 1, True, False, 0.0)


@lowering
def lstm(b: Builder, x: Handle, h: Handle, c: Handle, *weights: Handle) -> list[Handle]:
    device = get_current_device().device_target
    if device == "Ascend":
        return b.unpack(b(_lstm_on_ascend, cached(ops.DynamicRNN), x, h, c, *weights), 2)
    if device == "CPU":
        # cuDNN takes both biases, and oneDNN their sum.
        weights = *weights[:2], b(cached(ops.Add), *weights[2:])
    results = b(_kernel(b, ops.LSTM), x, _one_layer(b, h), _one_layer(b, c), b(_flat, *weights))
    y, _, last, _, _ = b.unpack(results, 5)
    return [y, b(cached(ops.Squeeze, 0), last)]


@lowering
def gru(b: Builder, x: Handle, h: Handle, *weights: Handle) -> Handle:
    device = get_current_device().device_target
    if device == "Ascend":
        return b(_gru_on_ascend, cached(ops.DynamicGRUV2, gate_order="rzh"), x, h, *weights)
    if device == "GPU":
        # `nn.GRU` uses this kernel, which MindSpore does not export.
        from mindspore.ops.operations._rl_inner_ops import CudnnGRU

        return b(_kernel(b, CudnnGRU), x, _one_layer(b, h), b(_flat, *weights), pick=0)
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    rows = b(_gru_rows, x, weight_ih, bias_ih, bias_hh)
    return b(cached(gru_loop.Differentiable), rows, h, weight_hh)


def _gru_rows(x: Handle, weight: Handle, bias_ih: Handle, bias_hh: Handle) -> Handle:
    """Return what `gru_loop.run` takes, for all steps in one matmul."""
    n = weight.shape[0] // 3
    bias = ops.concat((bias_ih[: 2 * n] + bias_hh[: 2 * n], bias_ih[2 * n :], bias_hh[2 * n :]))
    weight = ops.concat((weight, ops.zeros_like(weight[:n])))
    rows = ops.MatMul(transpose_b=True)(x.reshape(-1, weight.shape[1]), weight) + bias
    return rows.reshape(x.shape[0], x.shape[1], 4 * n)


# Ascend's two kernels take float16 alone.


def _half(x: Handle) -> Handle:
    return x.astype(ms.float16)


def _in_ascend_order(gates: Handle) -> Handle:
    i, f, g, o = ops.split(gates, gates.shape[0] // 4)
    return _half(ops.concat((i, g, f, o)))


def _lstm_on_ascend(
    kernel: Handle, x: Handle, h: Handle, c: Handle, *weights: Handle
) -> tuple[Handle, Handle]:
    weight = _in_ascend_order(ops.concat(weights[:2], 1)).T
    bias = _in_ascend_order(weights[2] + weights[3])
    results = kernel(_half(x), weight, bias, None, _half(h[None]), _half(c[None]))
    return results[0].astype(ms.float32), results[2][-1].astype(ms.float32)


def _gru_on_ascend(kernel: Handle, x: Handle, h: Handle, *weights: Handle) -> Handle:
    matrices = _half(weights[0].T), _half(weights[1].T)
    return kernel(_half(x), *matrices, weights[2], weights[3], None, h)[0].astype(ms.float32)


@lowering
def ctc(b: Builder, logits: Handle, *integers: Handle, blank: int) -> Handle:
    return b(cached(ops.CTCLossV2, blank), b(cached(ops.LogSoftmax, 2), logits), *integers, pick=0)
