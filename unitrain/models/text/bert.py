"""BERT (Devlin et al. 2019), RoBERTa and XLM-R as classifiers, with the names of transformers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unitrain import nn, ops
from unitrain.errors import require
from unitrain.models.text.layers import join_heads, linear, split_heads
from unitrain.models.text.settings import from_json, other_than, require_valid
from unitrain.ops.interpreter import shape_error
from unitrain.ops.tensors import Tensor

ARCHITECTURES = {
    "bert": "BertForSequenceClassification",
    "roberta": "RobertaForSequenceClassification",
    "xlm-roberta": "XLMRobertaForSequenceClassification",
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "bert": {},
    "roberta": {"vocab_size": 50265, "pad_token_id": 1},
    "xlm-roberta": {"pad_token_id": 1},
}
_IMPLEMENTED = {
    "hidden_act": ("gelu",),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
    "is_causal": (False,),
    "add_cross_attention": (False,),
    "pruned_heads": ({},),
}


@dataclass(frozen=True)
class BertConfig:
    """The fields and defaults are those of config.json."""

    model_type: str = "bert"
    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    pad_token_id: int | None = 0
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02

    def __post_init__(self) -> None:
        require_valid(self)
        kind, width, heads = self.model_type, self.hidden_size, self.num_attention_heads
        require(kind in ARCHITECTURES, "model_type", kind, f"one of {', '.join(ARCHITECTURES)}")
        require(width % heads == 0, "hidden_size", width, f"a multiple of the {heads} heads")
        has_pad = self.pad_token_id is not None
        require(has_pad or not self.is_roberta, "pad_token_id", None, "the padding token's id")

    @classmethod
    def from_json(cls, config: Mapping[str, Any]) -> "BertConfig":
        return from_json(cls, {**_DEFAULTS[config["model_type"]], **config})

    @property
    def is_roberta(self) -> bool:
        return self.model_type != "bert"

    @property
    def max_positions(self) -> int:
        """RoBERTa's positions start after its padding id."""
        unused = (self.pad_token_id or 0) + 1 if self.is_roberta else 0
        return self.max_position_embeddings - unused


def unsupported(config: Mapping[str, Any]) -> list[str]:
    return other_than(config, _IMPLEMENTED)


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        width, init = config.hidden_size, nn.init.normal(config.initializer_range)
        self.pad_position = config.pad_token_id if config.is_roberta else None
        self.word_embeddings = nn.Embedding(config.vocab_size, width, config.pad_token_id, init)
        self.position_embeddings = nn.Embedding(
            config.max_position_embeddings, width, self.pad_position, init
        )
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, width, None, init)
        self.LayerNorm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, ids: Tensor, types: Tensor | None) -> Tensor:
        if self.pad_position is None:
            positions = ops.arange(ids.shape[1])
        else:
            is_token = ids != self.pad_position
            positions = ops.where(is_token, ops.cumsum(is_token, 1), 0) + self.pad_position
        types = ops.tensor([0]) if types is None else types
        x = self.word_embeddings(ids) + self.token_type_embeddings(types)
        return self.dropout(self.LayerNorm(x + self.position_embeddings(positions)))


class SelfAttention(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        width, std = config.hidden_size, config.initializer_range
        self.query, self.key, self.value = (linear(width, width, std) for _ in range(3))
        self.head_dim = width // config.num_attention_heads
        self.dropout = config.attention_probs_dropout_prob

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = (split_heads(p(x), self.head_dim) for p in (self.query, self.key, self.value))
        dropout = self.dropout if self.training else 0.0
        return join_heads(ops.scaled_dot_product_attention(q, k, v, mask, dropout))


class Output(nn.Module):
    """Projects back to the model's width, adds the residual and normalises."""

    def __init__(self, in_features: int, config: BertConfig) -> None:
        self.dense = linear(in_features, config.hidden_size, config.initializer_range)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(x)) + residual)


class Attention(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        self.self = SelfAttention(config)
        self.output = Output(config.hidden_size, config)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return self.output(self.self(x, mask), x)


class Intermediate(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        self.dense = linear(config.hidden_size, config.intermediate_size, config.initializer_range)

    def forward(self, x: Tensor) -> Tensor:
        return ops.gelu(self.dense(x))


class BertBlock(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        self.attention = Attention(config)
        self.intermediate = Intermediate(config)
        self.output = Output(config.intermediate_size, config)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.attention(x, mask)
        return self.output(self.intermediate(x), x)


class Encoder(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        self.layer = nn.ModuleList(BertBlock(config) for _ in range(config.num_hidden_layers))

    def forward(self, x: Tensor, attention_mask: Tensor | None) -> Tensor:
        masks = [] if attention_mask is None else [(attention_mask != 0)[:, None, None]]
        for block in self.layer:
            x = block(x, *masks)
        return x


class Pooler(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        self.dense = linear(config.hidden_size, config.hidden_size, config.initializer_range)

    def forward(self, x: Tensor) -> Tensor:
        return ops.tanh(self.dense(x))


class BertModel(nn.Module):
    """Gives the state of each row's first token. BERT pools it, and RoBERTa's head does that."""

    def __init__(self, config: BertConfig) -> None:
        self.embeddings = Embeddings(config)
        self.encoder = Encoder(config)
        self.pooler = None if config.is_roberta else Pooler(config)

    def forward(self, ids: Tensor, attention_mask: Tensor | None, types: Tensor | None) -> Tensor:
        first = self.encoder(self.embeddings(ids, types), attention_mask)[:, 0]
        return first if self.pooler is None else self.pooler(first)


class RobertaHead(nn.Module):
    def __init__(self, config: BertConfig, num_classes: int, dropout: float) -> None:
        self.dense = linear(config.hidden_size, config.hidden_size, config.initializer_range)
        self.dropout = nn.Dropout(dropout)
        self.out_proj = linear(config.hidden_size, num_classes, config.initializer_range)

    def forward(self, x: Tensor) -> Tensor:
        return self.out_proj(self.dropout(ops.tanh(self.dense(x))))


class BertClassifier(nn.Module):
    """Takes (batch, length) integers that are padded on the right."""

    def __init__(self, config: BertConfig, num_classes: int = 2) -> None:
        dropout = config.classifier_dropout
        dropout = config.hidden_dropout_prob if dropout is None else dropout
        self.config = config
        self.metadata: dict[str, Any] = {}
        """What checkpoints keep of its origin; see `ImportInfo`."""
        self.classifier: nn.Module
        if config.is_roberta:
            self.roberta = BertModel(config)
            self.classifier = RobertaHead(config, num_classes, dropout)
        else:
            self.bert = BertModel(config)
            self.classifier = linear(config.hidden_size, num_classes, config.initializer_range)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
    ) -> dict[str, Tensor]:
        if input_ids.ndim != 2 or input_ids.shape[1] > self.config.max_positions:
            raise shape_error(
                f"the classifier got input_ids of shape {input_ids.shape}.",
                f"It takes (batch, length), with at most {self.config.max_positions} tokens.",
            )
        body = self.roberta if self.config.is_roberta else self.bert
        pooled = body(input_ids, attention_mask, token_type_ids)
        return {"logits": self.classifier(self.dropout(pooled))}
