"""The `generate.*` settings."""

import math
from dataclasses import dataclass

from unitrain.errors import require


@dataclass(frozen=True)
class GenerateConfig:
    """The `generate.*` settings: the length of a completion, and how tokens are sampled."""

    max_tokens: int = 256
    """The most new tokens for each prompt."""
    temperature: float = 0.0
    """The sampling temperature, which divides the logits; seed= decides the draws. 0 is greedy
    decoding.
    """
    top_p: float = 1.0
    """Nucleus sampling: draw only from the likeliest tokens that together have this probability."""
    chat: bool | None = None
    """Whether a prompt is a user's message in the chat template, or text to continue. Unset: the
    former, if the model has a template."""
    batch_size: int = 8
    """How many prompts of input= are continued at once."""

    def __post_init__(self) -> None:
        require(self.max_tokens > 0, "generate.max_tokens", self.max_tokens, "1 or more")
        is_valid = 0 <= self.temperature < math.inf
        require(is_valid, "generate.temperature", self.temperature, "0 or more")
        require(0 < self.top_p <= 1, "generate.top_p", self.top_p, "above 0 and at most 1")
        require(self.batch_size > 0, "generate.batch_size", self.batch_size, "1 or more")
