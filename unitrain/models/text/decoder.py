"""One decoder for Llama, Mistral, Qwen2 and Qwen3, with the parameter names of transformers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from unitrain import nn, ops
from unitrain.errors import require
from unitrain.models.text import rotary
from unitrain.models.text.layers import join_heads, linear
from unitrain.models.text.settings import from_json, other_than, require_valid
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.interpreter import shape_error
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
}
_QWEN = {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN,
    "qwen3": {**_QWEN, "head_dim": 128},
}
# transformers ignores these keys for the family, whatever config.json says.
_FIXED: dict[str, dict[str, Any]] = {
    "llama": {"sliding_window": None},
    "mistral": {"attention_bias": False, "mlp_bias": False},
    "qwen2": {"attention_bias": False, "mlp_bias": False, "sliding_window": None},
    "qwen3": {"mlp_bias": False, "sliding_window": None},
}
_IMPLEMENTED = {
    "hidden_act": ("silu", "swish"),
    "use_sliding_window": (False,),
    "rope_interleaved": (False,),
    "is_causal": (True,),
}
_IMPLEMENTED_ROPE = {"rope_type": ("default", "llama3"), "partial_rotary_factor": (1,)}

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From queries, keys and values, each (tokens, heads, head_dim) and not rotated, to their mix."""


@dataclass(frozen=True)
class DecoderConfig:
    """The sizes and options of a `Decoder`.

    The fields are those of config.json, and the defaults are Llama's.
    """

    model_type: str = "llama"
    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    rope_scaling: rotary.Llama3Scaling | None = None
    sliding_window: int | None = None
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: float = 0.0
    pad_token_id: int | None = None
    initializer_range: float = 0.02

    def __post_init__(self) -> None:
        require_valid(self)
        kind, heads, shared = self.model_type, self.num_attention_heads, self.key_heads
        require(kind in ARCHITECTURES, "model_type", kind, f"one of {', '.join(ARCHITECTURES)}")
        require(heads % shared == 0, "num_key_value_heads", shared, f"a divisor of {heads}")
        width = self.head_width
        require(width > 0 and width % 2 == 0, "head_dim", width, "a positive even number")
        require(self.rope_theta > 0, "rope_theta", self.rope_theta, "above 0")

    @classmethod
    def from_json(cls, config: Mapping[str, Any]) -> "DecoderConfig":
        """Read the content of a config.json."""
        kind, rope = config["model_type"], rotary.rope_parameters(config)
        config, scaling = {**_DEFAULTS[kind], **config, **_FIXED[kind]}, None
        if rope["rope_type"] == "llama3":
            key = "original_max_position_embeddings"
            limit = config.get("max_position_embeddings", cls.max_position_embeddings)
            unset = dict.fromkeys(("factor", "low_freq_factor", "high_freq_factor"))
            given = {**unset, **rope, key: config.get(key, rope.get(key, limit))}
            scaling = from_json(rotary.Llama3Scaling, given)
        return from_json(cls, {**config, "rope_theta": rope["rope_theta"], "rope_scaling": scaling})

    @property
    def key_heads(self) -> int:
        """The number of heads of the keys and the values."""
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_width(self) -> int:
        """The width of one attention head."""
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def frequencies(self) -> Array:
        """The frequencies of the rotary position embedding."""
        return rotary.frequencies(self.head_width, self.rope_theta, self.rope_scaling)


def unsupported(config: Mapping[str, Any]) -> list[str]:
    rope = rotary.rope_parameters(config)
    found = other_than(config, _IMPLEMENTED) + other_than(rope, _IMPLEMENTED_ROPE)
    if any(isinstance(value, Mapping) for value in rope.values()):
        found.append("rope_parameters for each layer type")
    kinds = config.get("layer_types") or ()
    if kinds and (config["model_type"] == "mistral" or any(k != "full_attention" for k in kinds)):
        found.append("layer_types")
    if config["model_type"] == "llama":
        # transformers would train it with full attention, and generate with a window.
        found += other_than(config, {"sliding_window": ()})
    return found


class Attention(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        width, std, head_dim = config.hidden_size, config.initializer_range, config.head_width
        queries, keys = config.num_attention_heads * head_dim, config.key_heads * head_dim
        bias = config.attention_bias or config.model_type == "qwen2"
        self.q_proj = linear(width, queries, std, bias)
        self.k_proj = linear(width, keys, std, bias)
        self.v_proj = linear(width, keys, std, bias)
        self.o_proj = linear(queries, width, std, config.attention_bias)
        has_norms = config.model_type == "qwen3"
        self.q_norm = nn.RMSNorm(head_dim, config.rms_norm_eps) if has_norms else None
        self.k_norm = nn.RMSNorm(head_dim, config.rms_norm_eps) if has_norms else None
        self.head_dim, self.dropout = head_dim, config.attention_dropout

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values of (..., width), each as (..., heads, head_dim)."""
        q, k, v = (
            y.reshape(*y.shape[:-1], y.shape[-1] // self.head_dim, self.head_dim)
            for y in (self.q_proj(x), self.k_proj(x), self.v_proj(x))
        )
        if self.q_norm is None or self.k_norm is None:
            return q, k, v
        return self.q_norm(q), self.k_norm(k), v

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = (y.transpose(1, 2) for y in self.project(x))
        q, k = rotary.rotate(q, cos, sin), rotary.rotate(k, cos, sin)
        dropout = self.dropout if self.training else 0.0
        mixed = ops.scaled_dot_product_attention(
            q, k, v, mask, dropout, is_causal=mask is None, enable_gqa=True
        )
        return self.o_proj(join_heads(mixed))


class GatedMlp(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        width, hidden, std = config.hidden_size, config.intermediate_size, config.initializer_range
        self.gate_proj = linear(width, hidden, std, config.mlp_bias)
        self.up_proj = linear(width, hidden, std, config.mlp_bias)
        self.down_proj = linear(hidden, width, std, config.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(ops.silu(self.gate_proj(x)) * self.up_proj(x))


class DecoderBlock(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        self.self_attn = Attention(config)
        self.mlp = GatedMlp(config)
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor | None = None) -> Tensor:
        """Without a `mask`, attention is causal."""
        return self._with_mlp(x + self.self_attn(self.input_layernorm(x), cos, sin, mask))

    def forward_with(self, attend: Attend, x: Tensor) -> Tensor:
        """Take (tokens, width), and leave the attention to `attend`, which may have a cache."""
        mixed = attend(*self.self_attn.project(self.input_layernorm(x)))
        return self._with_mlp(x + self.self_attn.o_proj(mixed.reshape(len(x), -1)))

    def _with_mlp(self, x: Tensor) -> Tensor:
        return x + self.mlp(self.post_attention_layernorm(x))


class DecoderModel(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        width, init = config.hidden_size, nn.init.normal(config.initializer_range)
        self.embed_tokens = nn.Embedding(config.vocab_size, width, config.pad_token_id, init)
        self.layers = nn.ModuleList(DecoderBlock(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(width, config.rms_norm_eps)
        self.config = config

    def forward(self, ids: Tensor, positions: Tensor | None) -> Tensor:
        length = ids.shape[1]
        counted = ops.arange(length) if positions is None else positions
        shared = [*rotary.rotary_tables(counted, self.config.frequencies)]
        if (mask := self._mask(length, positions)) is not None:
            shared.append(mask)
        x = self.embed_tokens(ids)
        for block in self.layers:
            x = block(x, *shared)
        return self.norm(x)

    def _mask(self, length: int, positions: Tensor | None) -> Tensor | None:
        """Return where each query may look, or None if causal attention is all there is to it."""
        window = self.config.sliding_window
        if window is not None and not is_symbolic(length) and length <= window:
            window = None
        if positions is None and window is None:
            return None
        columns = ops.arange(length, dtype="int32")
        distances = columns[:, None] - columns
        allowed = distances >= 0 if window is None else (distances >= 0) & (distances < window)
        if positions is None:
            return allowed
        # A token's position is also the number of tokens of its own sample before it.
        return allowed & (distances <= positions.astype("int32")[:, None, :, None])


class Decoder(nn.Module):
    """A causal language model of the Llama family.

    Takes (batch, length) integers. Rows are padded on the right, so they need no mask.

    `position_ids` that start again at 0 mark packed samples, with no attention across them.
    """

    def __init__(self, config: DecoderConfig) -> None:
        self.config = config
        self.metadata: dict[str, Any] = {}
        """What checkpoints keep of its origin; see `ImportInfo`."""
        self.model = DecoderModel(config)
        sizes = config.hidden_size, config.vocab_size
        self.lm_head = (
            None if config.tie_word_embeddings else linear(*sizes, config.initializer_range, False)
        )

    @property
    def output_weight(self) -> nn.Parameter:
        """The head's (vocabulary, width) matrix, without any adapter that `lm_head` has."""
        return (self.model.embed_tokens if self.lm_head is None else self.lm_head).weight

    def hidden_states(self, input_ids: Tensor, position_ids: Tensor | None = None) -> Tensor:
        """Return the final normalised states."""
        if input_ids.ndim != 2 or (position_ids is not None and position_ids.ndim != 2):
            given = [x.shape for x in (input_ids, position_ids) if x is not None]
            raise shape_error(f"the decoder got the shapes {given}.", "It takes (batch, length).")
        return self.model(input_ids, position_ids)

    def logits(self, states: Tensor) -> Tensor:
        """Turn the result of `hidden_states` into logits over the vocabulary."""
        if self.lm_head is None:
            return ops.linear(states, self.output_weight)
        return self.lm_head(states)

    def forward(self, input_ids: Tensor, position_ids: Tensor | None = None) -> dict[str, Tensor]:
        """Return `{"logits": (batch, length, vocabulary)}`, which score each next token."""
        return {"logits": self.logits(self.hidden_states(input_ids, position_ids))}
