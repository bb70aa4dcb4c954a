"""SmolLM2 as MindSpore's tutorials would write it, run blocking, which is fastest on a CPU."""

import os
from pathlib import Path
from typing import Any

os.environ.setdefault("MS_DEV_JIT_PIPELINE", "0")

import mindspore as ms
from mindspore import nn, ops

from benchmarks.step.workload import Step
from benchmarks.transformers import llama
from benchmarks.transformers.workload import LR, WEIGHT_DECAY, Workload

Cell: Any = nn.Cell


class RMSNorm(Cell):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.weight, self.eps = ms.Parameter(ops.ones(config.hidden_size)), config.rms_norm_eps

    def construct(self, x: Any) -> Any:
        return x * ops.rsqrt(ops.square(x).mean(-1, keep_dims=True) + self.eps) * self.weight


def dense(inputs: int, outputs: int) -> Any:
    return nn.Dense(inputs, outputs, "zeros", has_bias=False)


class Attention(Cell):  # type: ignore[misc]
    def __init__(self, config: Any, length: int) -> None:
        super().__init__()
        width, shared = config.hidden_size, config.num_key_value_heads * config.head_dim
        self.q_proj, self.o_proj = dense(width, width), dense(width, width)
        self.k_proj, self.v_proj = dense(width, shared), dense(width, shared)
        self.cos, self.sin, self.mask = map(ms.Tensor, llama.tables(config, length))
        self.head_dim, self.groups = config.head_dim, width // shared
        self.scores = ops.BatchMatMul(transpose_b=True)

    def heads(self, x: Any) -> Any:
        return x.reshape(x.shape[0], x.shape[1], -1, self.head_dim).transpose(0, 2, 1, 3)

    def rotated(self, x: Any) -> Any:
        first, second = ops.split(x, self.head_dim // 2, -1)
        return x * self.cos + ops.cat((-second, first), -1) * self.sin

    def repeated(self, x: Any) -> Any:
        copies = ops.tile(x.unsqueeze(2), (1, 1, self.groups, 1, 1))
        return copies.reshape(x.shape[0], -1, x.shape[2], x.shape[3])

    def construct(self, x: Any) -> Any:
        query = self.rotated(self.heads(self.q_proj(x))) * self.head_dim**-0.5
        key = self.repeated(self.rotated(self.heads(self.k_proj(x))))
        weights = ops.softmax(self.scores(query, key) + self.mask)
        mixed = ops.bmm(weights, self.repeated(self.heads(self.v_proj(x))))
        return self.o_proj(mixed.transpose(0, 2, 1, 3).reshape(x.shape))


class Mlp(Cell):  # type: ignore[misc]
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = dense(width, hidden), dense(width, hidden)
        self.down_proj = dense(hidden, width)

    def construct(self, x: Any) -> Any:
        return self.down_proj(ops.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(Cell):  # type: ignore[misc]
    def __init__(self, config: Any, length: int) -> None:
        super().__init__()
        self.input_layernorm, self.post_attention_layernorm = RMSNorm(config), RMSNorm(config)
        self.self_attn = Attention(config, length)
        self.mlp = Mlp(config.hidden_size, config.intermediate_size)

    def construct(self, x: Any) -> Any:
        x = x + self.self_attn(self.input_layernorm(x))
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(Cell):  # type: ignore[misc]
    def __init__(self, config: Any, length: int) -> None:
        super().__init__()
        self.embed_tokens = dense(config.hidden_size, config.vocab_size)
        self.layers = nn.CellList([Block(config, length) for _ in range(config.num_hidden_layers)])
        self.norm = RMSNorm(config)
        self.criterion = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")

    def construct(self, ids: Any) -> Any:
        x = ops.gather(self.embed_tokens.weight, ids, 0)
        for layer in self.layers:
            x = layer(x)
        states = self.norm(x)[:, :-1].reshape(-1, x.shape[2])
        return self.criterion(self.embed_tokens(states), ids[:, 1:].reshape(-1))


def make_step(workload: Workload, folder: Path, mode: str) -> Step:
    ms.set_device("CPU")
    if mode == "eager":
        ms.runtime.launch_blocking()
    model = Llama(llama.read_config(folder), workload.batch_shape[1]).set_train()
    weights = llama.read_weights(folder)
    for name, parameter in model.parameters_and_names():
        parameter.set_data(ms.Tensor(weights.pop(name)))
    # AdamWeightDecay has no bias correction, and is slower on a CPU. So the decay is done by hand.
    optimizer = nn.Adam(model.trainable_params(), LR)
    differentiate = ms.value_and_grad(model, None, optimizer.parameters)

    def step(ids: Any) -> Any:
        loss, gradients = differentiate(ids)
        for parameter in optimizer.parameters:
            ops.assign(parameter, parameter * (1 - LR * WEIGHT_DECAY))
        optimizer(gradients)
        return loss

    run = ms.jit(step) if mode == "graph" else step
    return lambda batch: float(run(ms.Tensor(batch["input_ids"], ms.int32)).asnumpy())
