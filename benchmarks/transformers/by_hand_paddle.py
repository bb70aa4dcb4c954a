"""SmolLM2 as Paddle's tutorials would write it, with unitrain's settings for a CPU."""

from pathlib import Path
from typing import Any

import unitrain

unitrain.load_backend("paddle")

import paddle  # noqa: E402
from paddle import nn  # noqa: E402

from benchmarks.step.workload import Batch, Step  # noqa: E402
from benchmarks.transformers import llama  # noqa: E402
from benchmarks.transformers.workload import LR, WEIGHT_DECAY, Workload  # noqa: E402

Layer: Any = nn.Layer


class RMSNorm(Layer):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.weight, self.eps = self.create_parameter([config.hidden_size]), config.rms_norm_eps

    def forward(self, x: Any) -> Any:
        return x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + self.eps) * self.weight


def linear(inputs: int, outputs: int) -> Any:
    return nn.Linear(inputs, outputs, nn.initializer.Constant(), bias_attr=False)


class Attention(Layer):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        super().__init__()
        width, shared = config.hidden_size, config.num_key_value_heads * config.head_dim
        self.q_proj, self.o_proj = linear(width, width), linear(width, width)
        self.k_proj, self.v_proj = linear(width, shared), linear(width, shared)
        self.head_dim, self.groups = config.head_dim, width // shared

    def forward(self, x: Any, cos: Any, sin: Any, mask: Any) -> Any:
        def rotated(y: Any) -> Any:
            first, second = y.chunk(2, -1)
            return y * cos + paddle.concat([-second, first], -1) * sin

        def repeated(y: Any) -> Any:
            return y.unsqueeze(2).tile([1, 1, self.groups, 1, 1]).flatten(1, 2)

        query, key, value = (
            layer(x).reshape([0, 0, -1, self.head_dim]).transpose([0, 2, 1, 3])
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        query, key = rotated(query) * self.head_dim**-0.5, repeated(rotated(key))
        weights = nn.functional.softmax(paddle.matmul(query, key, transpose_y=True) + mask)
        return self.o_proj((weights @ repeated(value)).transpose([0, 2, 1, 3]).flatten(2))


class Mlp(Layer):  # type: ignore[misc]
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = linear(width, hidden), linear(width, hidden)
        self.down_proj = linear(hidden, width)

    def forward(self, x: Any) -> Any:
        return self.down_proj(nn.functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(Layer):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.input_layernorm, self.post_attention_layernorm = RMSNorm(config), RMSNorm(config)
        self.self_attn = Attention(config)
        self.mlp = Mlp(config.hidden_size, config.intermediate_size)

    def forward(self, x: Any, *tables: Any) -> Any:
        x = x + self.self_attn(self.input_layernorm(x), *tables)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(Layer):  # type: ignore[misc]
    def __init__(self, config: Any, length: int) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.LayerList([Block(config) for _ in range(config.num_hidden_layers)])
        self.norm = RMSNorm(config)
        self.tables = list(map(paddle.to_tensor, llama.tables(config, length)))

    def forward(self, ids: Any) -> Any:
        x = self.embed_tokens(ids)
        for layer in self.layers:
            x = layer(x, *self.tables)
        states = self.norm(x)[:, :-1].flatten(0, 1)
        logits = paddle.matmul(states, self.embed_tokens.weight, transpose_y=True)
        return nn.functional.cross_entropy(logits, ids[:, 1:].flatten())


def make_step(workload: Workload, folder: Path, mode: str) -> Step:
    model = Llama(llama.read_config(folder), workload.batch_shape[1])
    weights = llama.read_weights(folder)
    for name, parameter in model.named_parameters():
        parameter.set_value(weights.pop(name).T.copy() if "_proj" in name else weights.pop(name))
    optimizer = paddle.optimizer.AdamW(LR, parameters=model.parameters(), weight_decay=WEIGHT_DECAY)
    run = paddle.jit.to_static(model, full_graph=True) if mode == "graph" else model

    def step(batch: Batch) -> float:
        loss = run(paddle.to_tensor(batch["input_ids"]))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return float(loss)

    return step
