"""A transformer learns to spell from Python's own help: python char_transformer.py [BACKEND]"""

import sys
from collections.abc import Mapping
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from unitrain import Array, Callback, RunState, Supervised, Tensor, Trainer, nn, ops, optim

CONTEXT, VOCABULARY = 32, 128


class Passages:
    """Each sample is a piece of the text, and the same piece one character later."""

    def __init__(self, text: str) -> None:
        self.ids = encode(text)

    def __len__(self) -> int:
        return (len(self.ids) - 1) // CONTEXT

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        piece = self.ids[index * CONTEXT :][: CONTEXT + 1]
        return piece[:-1], piece[1:]


def encode(text: str) -> Array:
    return np.array(list(text.encode("ascii", "replace")))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        self.norm = nn.RMSNorm(width)
        self.attention = nn.MultiheadAttention(width, num_heads=2)
        self.mlp = nn.Sequential(
            nn.RMSNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm(x), is_causal=True)
        change: Tensor = self.mlp(x)
        return x + change


class CharTransformer(nn.Module):
    def __init__(self, width: int = 48, depth: int = 1) -> None:
        self.embedding = nn.Embedding(VOCABULARY, width, weight_init=nn.init.normal(0.1))
        self.positions = nn.Parameter((CONTEXT, width), nn.init.normal(0.1))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)), nn.RMSNorm(width))
        self.head = nn.Linear(width, VOCABULARY)
        self.head.weight = self.embedding.weight

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.blocks(self.embedding(ids) + self.positions))


def next_character_loss(logits: Tensor, ids: Tensor) -> Tensor:
    return ops.cross_entropy(logits.flatten(0, 1), ids.flatten())


def accuracy(logits: Array, ids: Array) -> float:
    return float(np.mean(logits.argmax(-1) == ids))


def up_and_down(steps_done: int, steps_per_epoch: int, total_steps: int) -> float:
    return min((steps_done + 1) / 20, 1 - steps_done / total_steps)


class Babble(Callback):
    """Lets the model continue a sentence after each validation."""

    def on_validation(self, run: RunState, record: Mapping[str, Any]) -> None:
        text, rng = "an expression statement is used to ", np.random.default_rng(0)
        for _ in range(60):
            logits = run.trainer.predict({"ids": encode(text)[None, -CONTEXT:]})["output"][0, -1]
            text += chr(np.argmax(logits + 0.5 * rng.gumbel(size=VOCABULARY)))
        print(repr(text))


if __name__ == "__main__":
    backend = sys.argv[1] if len(sys.argv) > 1 else None
    text = " ".join(word for word in " ".join(topics.values()).lower().split() if word.isalpha())
    train_set, val_set = Passages(text[10_000:140_000]), Passages(text[:10_000])
    model = CharTransformer()
    task = Supervised(next_character_loss, {"accuracy": accuracy}, inputs="ids")
    trainer = Trainer(
        model,
        optim.AdamW(lr=0.01),
        task=task,
        schedule=up_and_down,
        backend=backend,
        callbacks=[Babble()],
    )
    summary = trainer.fit(train_set, val_set, epochs=2, batch_size=16)
