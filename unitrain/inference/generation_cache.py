"""The shipped decoder, run with a key-value cache that stays on the device.

Tensors are values, so writing a token into a cache copies that cache. It therefore has two parts.
New tokens join a short queue, and a full queue is pushed into the long one. Both have a fixed size,
with the newest token last. Prompts are padded on the left, so all rows move together, and a token's
position says how far back its own row reaches.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from unitrain import ops
from unitrain.backend import Backend
from unitrain.graph.function import Mode, compile
from unitrain.inference.generation_steps import Steps, padded_length
from unitrain.models.text.decoder import Decoder, DecoderBlock
from unitrain.models.text.rotary import rotation_matrices
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Tensor

CHUNK = 64
"""The size of the short queue, and the number of a prompt's tokens that one call takes."""

# A generous limit of tokens costs memory and time only once so many new ones have been made.
_FIRST_ROOM = 960
_BLOCKED = -1e30
# The axis of tokens in a layer's keys and values. Keys are kept as their matmul takes them.
_TOKEN_AXES = 2, 1


class CachedSteps(Steps):
    """The model is compiled twice for a size of cache: for a chunk, and for one token."""

    def __init__(self, model: Decoder, backend: Backend | str, mode: Mode) -> None:
        self._model = model
        self._call, self._push = (
            compile(self._forward, backend, mode),
            compile(_push, backend, mode),
        )
        self._long: Sequence[Tensor | Array] = ()
        self._short: Sequence[Tensor | Array] = ()
        self._grow = compile(_doubled, backend, mode)
        self._needed = self._pushed = self._unpushed = 0
        self._positions = np.zeros((0, 1), np.int32)

    def start(self, prompts: Sequence[Sequence[int]], length: int) -> Array:
        config, width = self._model.config, -(-max(map(len, prompts)) // CHUNK) * CHUNK
        ids, positions = np.zeros((2, len(prompts), width), np.int32)
        for row, prompt in enumerate(prompts):
            ids[row, -len(prompt) :], positions[row, -len(prompt) :] = prompt, range(len(prompt))
        self._needed, self._pushed = min(length, config.sliding_window or length), 0
        size = padded_length(min(self._needed, width + _FIRST_ROOM))
        heads, head_dim = len(prompts) * config.key_heads, config.head_width
        shapes = (heads, head_dim, size), (heads, size, head_dim)
        self._long = [np.zeros(shape, np.float32) for shape in shapes] * config.num_hidden_layers
        self._unpushed, self._positions = 0, positions[:, -1:]
        for first in range(0, width, CHUNK):
            logits = self._run(ids[:, first : first + CHUNK], positions[:, first : first + CHUNK])
        return logits.numpy()

    def advance(self, tokens: Array, is_active: Array) -> Array:
        self._positions = self._positions + is_active[:, None]
        return self._run(tokens[:, None], self._positions).numpy()

    def _run(self, ids: Array, positions: Array) -> Tensor:
        if self._unpushed == CHUNK:
            self._pushed += CHUNK
            if min(self._pushed, self._needed) > self._long[1].shape[1]:
                self._long = self._grow(*self._long)
            self._long, self._unpushed = self._push(*self._long, *self._short), 0
        self._unpushed += ids.shape[1]
        # For each slot, the number of tokens that came after it. Pushed ones must not count twice.
        ages = np.arange(self._long[1].shape[1] + self._unpushed, dtype=np.int32)[::-1]
        ages = np.insert(ages, -self._unpushed, [-1] * (CHUNK - self._unpushed))
        short = self._short if ids.shape[1] < CHUNK else ()
        logits, self._short = self._call(ids, positions, ages, *self._long, *short)
        return cast(Tensor, logits)

    def _forward(
        self, ids: Tensor, positions: Tensor, ages: Tensor, *cache: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        body, config = self._model.model, self._model.config
        rotation = rotation_matrices(positions.flatten(), config.frequencies)
        scaled = rotation * config.head_width**-0.5
        shared = _Shared(len(ids), scaled, rotation, self._bias(positions, ages))
        long, short = cache[: 2 * len(body.layers)], cache[2 * len(body.layers) :]
        x, updated = body.embed_tokens(ids.flatten()), list[Tensor]()
        for index, block in enumerate(body.layers):
            own = slice(2 * index, 2 * index + 2)
            attention = _Attention(shared, long[own], short[own])
            x = cast(DecoderBlock, block).forward_with(attention, x)
            updated += attention.short
        return self._model.logits(body.norm(x.reshape(*ids.shape, -1)[:, -1])), updated

    def _bias(self, positions: Tensor, ages: Tensor) -> Tensor:
        """Return what is added to the scores, in the shape that `_Attention` gives them."""
        config, (batch, length), slots = self._model.config, positions.shape, len(ages)
        distances = ages - np.arange(length - 1, -1, -1, dtype=np.int32)[:, None]
        window = config.sliding_window
        reach = positions if window is None else ops.minimum(positions, window - 1)
        allowed = (distances >= 0) & (distances <= reach[:, None, :, None])
        shape = batch, config.num_attention_heads, length, slots
        bias = ops.broadcast_to(ops.where(allowed, 0.0, _BLOCKED), shape)
        return bias.reshape(batch * config.key_heads, -1, slots)


class _Shared(NamedTuple):
    """What is made once for all layers."""

    batch: int
    query_rotation: Tensor
    """It includes the scale of the scores."""
    key_rotation: Tensor
    bias: Tensor


class _Attention:
    """One layer's attention. A call replaces `short` with the queues that have the new tokens."""

    def __init__(self, shared: _Shared, long: Sequence[Tensor], short: Sequence[Tensor]) -> None:
        self.shared, self.long, self.short = shared, long, short

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        (batch, query_rotation, key_rotation, bias), (keys, values) = self.shared, self.long
        (heads, size, head_dim), length = values.shape, len(query) // batch

        def by_head(x: Tensor, axes: tuple[int, ...], *shape: int) -> Tensor:
            """`axes` orders (batch, length, heads, head_dim). One token needs no moving."""
            moved = x if length == 1 else x.reshape(batch, length, -1, head_dim).permute(axes)
            return moved.reshape(heads, *shape)

        # The query heads of a group become more rows, so that no key is repeated.
        rows = by_head(query @ query_rotation, (0, 2, 1, 3), -1, head_dim)
        new = [
            by_head(key @ key_rotation, (0, 2, 3, 1), head_dim, length),
            by_head(value, (0, 2, 1, 3), length, head_dim),
        ]
        self.short = _push(*self.short, *new) if self.short else new
        scores = ops.concat([rows @ keys, rows @ self.short[0]], axis=2) + bias
        earlier, latest = ops.split(ops.softmax(scores), [size, CHUNK], axis=2)
        mixed = earlier @ values + latest @ self.short[1]
        return mixed if length == 1 else mixed.reshape(batch, -1, length, head_dim).transpose(1, 2)


def _push(*tensors: Tensor) -> list[Tensor]:
    """Take the queues, and then what joins each of them. As many old tokens drop out."""
    count, pushed = len(tensors) // 2, []
    for index, (queue, new) in enumerate(zip(tensors[:count], tensors[count:], strict=True)):
        axis = _TOKEN_AXES[index % 2]
        kept = queue.shape[axis] - new.shape[axis]
        parts = [ops.narrow(queue, axis, new.shape[axis], kept), new] if kept else [new]
        pushed.append(ops.concat(parts, axis=axis))
    return pushed


def _doubled(*queues: Tensor) -> list[Tensor]:
    """No row reaches back into the added half, so it may hold anything."""
    return [ops.concat([x, x], axis=_TOKEN_AXES[index % 2]) for index, x in enumerate(queues)]
